// How to reach a server.
#pragma once

#include <string>

#include "absl/time/time.h"

namespace convlane::client {

struct Connection {
  std::string address = "localhost:8001";      // HOST:PORT, or unix:PATH.
  absl::Duration timeout = absl::Seconds(60);  // For each call.
};

}  // namespace convlane::client
