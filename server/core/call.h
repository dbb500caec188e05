// Who is asking. A transport makes one for each call or stream.
#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>

#include "server/core/admission.h"
#include "server/device/work.h"

namespace convlane::core {

struct Call : device::Call {
  std::shared_ptr<Admission::Account> account;  // Its connection's.
  std::string peer;                             // For the log.
  std::optional<uid_t> local_user;              // If it is known to be on this machine.
  bool streaming = false;
};

}  // namespace convlane::core
