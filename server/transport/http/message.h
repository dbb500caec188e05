// HTTP requests and responses, apart from how they are read and written.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "server/core/admission.h"

namespace convlane::rest {

using Fields = std::vector<std::pair<std::string, std::string>>;

struct Request {
  // `name` is in lower case. Empty if there is no such header.
  std::string_view Header(std::string_view name) const;

  std::string method;
  std::vector<std::string> path;  // Its segments, decoded.
  Fields query;                   // Decoded.
  std::map<std::string, std::string, std::less<>> headers;
  std::optional<int64_t> content_length;
  bool keeps_alive = false;
  absl::Cord body;
};

struct Response {
  int status = 200;
  std::string_view content_type = "application/json";
  Fields headers;
  absl::Cord body;
  std::unique_ptr<core::Admission::Ticket> ticket;  // Keep it until the response is sent.
};

using Respond = absl::AnyInvocable<void(Response)>;

int HttpStatusOf(const absl::Status& status);
// {"error": "..."}, as Triton and KServe have it.
Response Refusal(const absl::Status& why);
// With its quotation marks. Bytes that are not UTF-8 are replaced.
std::string JsonString(std::string_view text);

}  // namespace convlane::rest
