// Serves both APIs, health and reflection over gRPC.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "server/core/service.h"
#include "server/transport/access/access.h"
#include "server/transport/shared_memory/regions.h"
#include "server/transport/sockets/engine.h"

namespace convlane::rpc {

class Server {
 public:
  struct Options {
    std::string address;      // HOST:PORT; port 0 picks a free one.
    std::string unix_socket;  // A path, or none.
    int max_message_bytes = 512 << 20;
    int max_streams = 1024;  // Calls at once on one connection.
    // Of requests that are arriving or admitted, outside the pool; and of those that have stalled.
    int64_t buffer_bytes = int64_t{8} << 30;
    int64_t stalled_bytes = int64_t{2} << 30;
    int64_t frame_pool_bytes = 256 << 20;
    int max_connection_age_seconds = 0;  // 0 is no limit.
    bool model_control = false;
    bool stock_sockets = false;  // gRPC's own, in place of ours.
  };

  // Once in a process. The first three outlive the server.
  static absl::StatusOr<std::unique_ptr<Server>> Start(core::Service& service,
                                                       transport::Access& access,
                                                       shm::Regions& regions,
                                                       const Options& options);
  virtual ~Server() = default;

  virtual int port() const = 0;
  virtual sockets::Sockets* sockets() const = 0;  // For other transports. Null with stock sockets.
  // Tells probes so, for good. Requests are still served.
  virtual void SetNotServing() = 0;
  // Takes no more requests, and delivers the answers to those that it has. After `grace` it cancels
  // them, but may still wait for a slow client.
  virtual void Drain(std::chrono::seconds grace) = 0;
};

}  // namespace convlane::rpc
