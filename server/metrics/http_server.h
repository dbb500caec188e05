// Answers the metrics port's GET and HEAD. It shares no thread or socket with the transports, so
// that it answers whatever state they are in.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace convlane::http {

struct Reply {
  int status = 200;
  std::string body;
  std::string content_type = "text/plain; charset=utf-8";
};

// Serves while it lives, on one thread that waits for no client. It keeps few connections, and
// drops the one that has been quiet longest to take another, also when descriptors run out.
class Server {
 public:
  // Gets a request's path, without its query.
  using Handler = std::function<Reply(std::string_view path)>;

  // `address` is HOST:PORT, where port 0 picks a free one. A name stands for all of its addresses,
  // and 0.0.0.0 and [::] each for every interface of both IP families.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const std::string& address, Handler handler);
  virtual ~Server() = default;

  virtual int port() const = 0;
};

}  // namespace convlane::http
