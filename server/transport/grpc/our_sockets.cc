// Connections on server/transport/sockets.
#include <functional>
#include <stop_token>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "server/core/refusal_log.h"
#include "server/transport/grpc/connections.h"
#include "server/transport/sockets/buffer_guard.h"
#include "server/transport/sockets/engine.h"

namespace convlane::rpc {
namespace {

class OurSockets final : public Connections {
 public:
  OurSockets(core::Service& service, transport::Access& access, const Server::Options& options,
             bool finds_local_users, std::shared_ptr<MemoryPool> pool)
      : metrics_(service.metrics().connections()),
        access_(access),
        network_{
            .peers = std::make_shared<sockets::Peers>(std::move(pool), options.frame_pool_bytes),
            .tls = access.tls(),
            .on_refused_handshake = std::bind_front(core::LogRefusal, "a connection"),
            .finds_local_users = finds_local_users,
            .closing = closing_.get_token()},
        guard_(service, *network_.peers,
               {options.buffer_bytes, options.stalled_bytes, options.frame_pool_bytes}),
        sockets_(sockets::TakeOverSockets(network_)) {}

  std::shared_ptr<grpc::ServerCredentials> Credentials() const override {
    return grpc::InsecureServerCredentials();  // TLS is in the sockets.
  }

  Peer Identify(const std::string& grpc_peer) const override {
    const std::shared_ptr<sockets::Peer> peer = network_.peers->Find(grpc_peer);
    return peer != nullptr ? Peer{peer->id(), peer->name(), peer->local_user()} : Peer{};
  }

  sockets::Sockets* sockets() const override { return &sockets_; }

  void RenewTls() override {
    if (network_.tls == nullptr) return;
    access_.RenewTls();
    metrics_.SetCertificateExpiry(network_.tls->context().expiry);
    for (const std::shared_ptr<sockets::Peer>& peer : network_.peers->Open()) {
      const absl::Status trusted = peer->tls()->CheckTrust(*network_.tls);
      if (trusted.ok()) continue;
      LOG(WARNING) << "cut off " << peer->name() << ": " << trusted.message();
      metrics_.CountCutOff(metrics::CutOff::kUntrusted);
      peer->CutOff();
    }
  }

  void ClosePorts() override { closing_.request_stop(); }
  void WaitUntilDelivered() override { network_.closer->WaitForAll(); }

 private:
  metrics::Connections& metrics_;
  transport::Access& access_;
  std::stop_source closing_;
  const sockets::Network network_;
  sockets::BufferGuard guard_;
  sockets::Sockets& sockets_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Connections>> OnOurSockets(core::Service& service,
                                                          transport::Access& access,
                                                          const Server::Options& options,
                                                          bool finds_local_users) {
  ASSIGN_OR_RETURN(std::shared_ptr<MemoryPool> pool,
                   service.MakeFramePool(options.frame_pool_bytes));
  return std::make_unique<OurSockets>(service, access, options, finds_local_users, std::move(pool));
}

}  // namespace convlane::rpc
