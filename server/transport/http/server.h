// Serves HTTP/1.1 on our sockets.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/transport/http/routes.h"
#include "server/transport/sockets/engine.h"

namespace convlane::rest {

class Server {
 public:
  // The first four outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(
      core::Service& service, const transport::Access& access, sockets::Sockets& sockets,
      shm::Regions& regions, const std::string& host, int port, Routes::Options options);
  // Waits until the requests that had begun are answered, and the answers delivered.
  virtual ~Server() = default;

  virtual int port() const = 0;
  // Closes the port and the idle connections, and each of the others once it has been answered.
  virtual void StopTaking() = 0;
};

}  // namespace convlane::rest
