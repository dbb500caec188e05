// What a server shares with its sockets.
#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string_view>

#include "absl/status/status.h"
#include "server/transport/sockets/closer.h"
#include "server/transport/sockets/peers.h"
#include "server/transport/sockets/tls.h"

namespace convlane::sockets {

struct Network {
  std::shared_ptr<Peers> peers;
  std::shared_ptr<Closer> closer = std::make_shared<Closer>();
  std::shared_ptr<const Tls> tls;         // Null for none.
  HttpVersion version = HttpVersion::k2;  // What TLS offers.
  std::function<void(std::string_view peer, const absl::Status& why)> on_refused_handshake;
  bool finds_local_users = false;  // It costs each new connection a few system calls.
  // Closes the ports: gRPC keeps them open while any connection has yet to speak.
  std::stop_token closing;
};

}  // namespace convlane::sockets
