// TLS for our sockets, by OpenSSL. gRPC's own would decrypt into buffers that no connection answers
// for, and could not drop a client whose authority is no longer trusted.
#pragma once

#include <openssl/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace convlane::sockets {

enum class HttpVersion : uint8_t { k1, k2 };

// What new connections are served with. Thread-safe.
class Tls {
 public:
  struct Pems {
    std::string certificate;  // The server's own, and then its chain.
    std::string key;
    std::string client_authority;  // If empty, clients need no certificate.
  };

  struct Context {
    std::shared_ptr<SSL_CTX> ssl;
    absl::Time valid_from;
    absl::Time expiry;
  };

  // Changes nothing if they are not valid, or a certificate has expired.
  absl::Status Use(const Pems& pems);
  Context context() const;  // Once Use has succeeded.

 private:
  mutable std::mutex mutex_;
  Context context_;
};

// One connection's. Thread-safe.
class TlsSession {
 public:
  enum class Handshake : uint8_t { kDone, kWantsRead, kWantsWrite };

  // The descriptor does not block, and is open while this shakes hands or reads.
  TlsSession(const Tls& tls, int descriptor, HttpVersion version);

  // Called until it is done, before the others. CANCELLED if the peer just left.
  absl::StatusOr<Handshake> ShakeHands();

  // The bytes that were read; 0 if none have come.
  absl::StatusOr<size_t> Read(std::span<std::byte> room);
  // Bytes that Read has left over, for which the socket will not be readable.
  size_t pending_bytes() const;
  // Returns the records that the caller must send.
  absl::StatusOr<std::string> Encrypt(std::span<const std::byte> plain);

  // Whether the client's certificate is from an authority that `tls` trusts now.
  absl::Status CheckTrust(const Tls& tls);

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<SSL_CTX> trusted_by_;
  const std::shared_ptr<SSL> ssl_;
  HttpVersion version_;
};

}  // namespace convlane::sockets
