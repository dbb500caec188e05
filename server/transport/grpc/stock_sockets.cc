// Connections on gRPC's own sockets, which need none of its experimental interfaces.
#include <functional>

#include "absl/strings/str_replace.h"
#include "server/transport/grpc/connections.h"

namespace convlane::rpc {
namespace {

class StockSockets final : public Connections {
 public:
  explicit StockSockets(const transport::Access& access) : access_(access) {}

  std::shared_ptr<grpc::ServerCredentials> Credentials() const override {
    if (access_.tls() == nullptr) return grpc::InsecureServerCredentials();
    const sockets::Tls::Pems pems = access_.pems();
    grpc::SslServerCredentialsOptions options(
        pems.client_authority.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                      : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
    options.pem_root_certs = pems.client_authority;
    options.pem_key_cert_pairs = {{pems.key, pems.certificate}};
    return grpc::SslServerCredentials(options);
  }

  // gRPC gives an address as a URI, and those of a Unix socket's clients are all alike.
  Peer Identify(const std::string& grpc_peer) const override {
    return {
        std::hash<std::string>()(grpc_peer),
        absl::StrReplaceAll(grpc_peer, {{"ipv4:", ""}, {"ipv6:", ""}, {"%5B", "["}, {"%5D", "]"}})};
  }

 private:
  const transport::Access& access_;
};

}  // namespace

std::unique_ptr<Connections> OnStockSockets(const transport::Access& access) {
  return std::make_unique<StockSockets>(access);
}

}  // namespace convlane::rpc
