// How to reach a server.
#pragma once

#include <optional>
#include <string>

#include "absl/time/time.h"

namespace convlane::client {

// PEM texts.
struct Tls {
  std::string authority;    // That signed the server's certificate; empty for the system's.
  std::string certificate;  // The client's own, for mutual TLS.
  std::string key;
};

struct Connection {
  std::string address = "localhost:8001";      // HOST:PORT, or unix:PATH.
  absl::Duration timeout = absl::Seconds(60);  // For each call.
  std::optional<Tls> tls;
  std::string token;  // A bearer token. Without TLS it is sent only within this machine.
  // Models' inputs reach a server on this machine through shared memory, for one copy. Streams and
  // operations do without.
  bool shared_memory = false;
};

}  // namespace convlane::client
