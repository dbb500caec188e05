// Keeps the pages of other sites from using a server that their visitor can reach.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/transport/http/message.h"

namespace convlane::rest {

struct OriginRules {
  bool is_loopback_only = true;
  bool has_tls = false;
  std::vector<std::string> names;  // By which browsers may know the server.
};

bool IsLoopback(std::string_view host);

// PERMISSION_DENIED for a request that a page of another site may have made: directly, or by making
// its own name lead here.
absl::Status CheckOrigin(const Request& request, const OriginRules& rules);

}  // namespace convlane::rest
