// Logs the requests that got no result, without letting clients flood the log.
#pragma once

#include <string_view>

#include "absl/status/status.h"

namespace convlane::core {

// Thread-safe. Each status code gets an entry a second at most, which counts those left out before
// it. What the client itself cancelled or dropped is no refusal.
void LogRefusal(std::string_view what, std::string_view peer, const absl::Status& status);

}  // namespace convlane::core
