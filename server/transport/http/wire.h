// Reads requests from bytes and writes responses, through Beast. It does no input or output.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "server/transport/http/message.h"

namespace convlane::rest {

// Reads one request. Its body shares the bytes that it came in.
class RequestReader {
 public:
  static constexpr int kMaxHeaderBytes = 32 << 10;

  RequestReader();
  ~RequestReader();

  // Takes bytes off the front of `piece`: all, or up to the end of the header or of the request.
  absl::Status Take(absl::Cord& piece);

  bool has_header() const;
  bool is_done() const;
  int64_t bytes_to_come() const;  // Of the body, if its length is known.
  Request& request();             // Once it has its header.

 private:
  class Parser;
  const std::unique_ptr<Parser> parser_;
};

absl::Cord Serialize(const Response& response, bool keeps_alive, bool with_body);

}  // namespace convlane::rest
