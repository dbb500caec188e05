// What gRPC's connections run on: our own sockets, or gRPC's.
#pragma once

#include <grpcpp/security/server_credentials.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "server/transport/grpc/server.h"

namespace convlane::rpc {

// Thread-safe, but only one thread may renew.
class Connections {
 public:
  struct Peer {
    uint64_t id = 0;   // Equal for the calls of one connection.
    std::string name;  // For the log.
    std::optional<uid_t> local_user;
  };

  virtual ~Connections() = default;

  virtual std::shared_ptr<grpc::ServerCredentials> Credentials() const = 0;
  virtual Peer Identify(const std::string& grpc_peer) const = 0;

  virtual sockets::Sockets* sockets() const { return nullptr; }  // If they are ours.

  // Takes up new certificates, and cuts off the clients that are no longer trusted.
  virtual void RenewTls() {}
  // Before and after gRPC shuts down.
  virtual void ClosePorts() {}
  virtual void WaitUntilDelivered() {}
};

// Called once in a process, before gRPC is used.
absl::StatusOr<std::unique_ptr<Connections>> OnOurSockets(core::Service& service,
                                                          transport::Access& access,
                                                          const Server::Options& options,
                                                          bool finds_local_users);
std::unique_ptr<Connections> OnStockSockets(const transport::Access& access);

}  // namespace convlane::rpc
