// Who is asking. A transport makes one for each call or stream.
#pragma once

#include <memory>
#include <string>

#include "server/core/admission.h"
#include "server/device/work.h"

namespace convlane::core {

struct Call : device::Call {
  std::shared_ptr<Admission::Account> account;  // Its connection's.
  std::string peer;                             // For the log.
  bool streaming = false;
};

}  // namespace convlane::core
