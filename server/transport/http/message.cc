#include "server/transport/http/message.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "text/quoted.h"

namespace convlane::rest {

std::string_view Request::Header(std::string_view name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : std::string_view();
}

int HttpStatusOf(const absl::Status& status) {
  using enum absl::StatusCode;
  static const std::map<absl::StatusCode, int> kStatuses = {{kOk, 200},
                                                            {kInvalidArgument, 400},
                                                            {kUnauthenticated, 401},
                                                            {kPermissionDenied, 403},
                                                            {kNotFound, 404},
                                                            {kAlreadyExists, 409},
                                                            {kResourceExhausted, 429},
                                                            {kUnimplemented, 501},
                                                            {kUnavailable, 503},
                                                            {kDeadlineExceeded, 504}};
  const auto found = kStatuses.find(status.code());
  return found != kStatuses.end() ? found->second : 500;
}

Response Refusal(const absl::Status& why) {
  Response response{
      .status = HttpStatusOf(why),
      .body = absl::Cord(absl::StrCat("{\"error\":", JsonString(Sendable(why.message())), "}\n"))};
  if (absl::IsUnauthenticated(why)) response.headers = {{"WWW-Authenticate", "Bearer"}};
  return response;
}

std::string JsonString(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace convlane::rest
