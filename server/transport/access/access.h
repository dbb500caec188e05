// Who may call: the certificates and the token, as their files have them now.
#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/transport/access/secret_files.h"
#include "server/transport/sockets/tls.h"

namespace convlane::transport {

// Thread-safe, but only one thread may renew.
class Access {
 public:
  struct Files {
    std::optional<std::filesystem::path> certificate;  // PEM, like the next two.
    std::optional<std::filesystem::path> key;
    std::optional<std::filesystem::path> client_authority;
    std::optional<std::filesystem::path> token;
  };

  static absl::StatusOr<std::unique_ptr<Access>> Open(const Files& files);

  std::shared_ptr<const sockets::Tls> tls() const { return tls_; }  // Null without TLS.
  sockets::Tls::Pems pems() const;  // With TLS, and until it is renewed.
  absl::Status Authorize(std::string_view authorization_header) const;

  // Each looks at its files once. What is wrong there is logged, and the old secrets stay in use.
  void RenewTls();
  bool RenewToken();  // True if there is a new one.

 private:
  Access() = default;

  absl::Status UseTls(const SecretFiles::Texts& texts);
  absl::Status UseToken(const SecretFiles::Texts& texts);

  std::unique_ptr<SecretFiles> tls_files_;
  std::shared_ptr<sockets::Tls> tls_;
  std::unique_ptr<SecretFiles> token_file_;
  mutable std::mutex mutex_;
  std::string token_;
};

}  // namespace convlane::transport
