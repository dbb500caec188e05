#include "server/transport/access/access.h"

#include <openssl/crypto.h>

#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "kernels/ops/errors.h"

namespace convlane::transport {
namespace {

std::string InUtc(absl::Time time) { return absl::FormatTime(time, absl::UTCTimeZone()); }

sockets::Tls::Pems PemsOf(const std::vector<std::string>& texts) {
  return {texts[0], texts[1], texts.size() > 2 ? texts[2] : ""};
}

}  // namespace

absl::StatusOr<std::unique_ptr<Access>> Access::Open(const Files& files) {
  std::unique_ptr<Access> access(new Access);
  if (files.certificate && files.key) {
    std::vector paths = {*files.certificate, *files.key};
    if (files.client_authority) paths.push_back(*files.client_authority);
    access->tls_files_ = std::make_unique<SecretFiles>(std::move(paths));
    access->tls_ = std::make_shared<sockets::Tls>();
    RETURN_IF_ERROR(About("cannot serve TLS", access->UseTls(access->tls_files_->texts())));
  }
  if (files.token) {
    access->token_file_ = std::make_unique<SecretFiles>(std::vector{*files.token});
    RETURN_IF_ERROR(About("--token-file", access->UseToken(access->token_file_->texts())));
  }
  return access;
}

sockets::Tls::Pems Access::pems() const { return PemsOf(*tls_files_->texts()); }

absl::Status Access::Authorize(std::string_view authorization_header) const {
  if (token_file_ == nullptr) return absl::OkStatus();
  if (authorization_header.empty()) {
    return absl::UnauthenticatedError("the call needs the header 'authorization: Bearer TOKEN'");
  }
  constexpr std::string_view kScheme = "Bearer ";
  if (absl::StartsWithIgnoreCase(authorization_header, kScheme)) {
    const std::string_view given = authorization_header.substr(kScheme.size());
    const std::scoped_lock lock(mutex_);
    if (given.size() == token_.size() &&
        CRYPTO_memcmp(given.data(), token_.data(), given.size()) == 0) {
      return absl::OkStatus();
    }
  }
  return absl::UnauthenticatedError("the bearer token is wrong");
}

void Access::RenewTls() {
  if (tls_ == nullptr) return;
  if (tls_files_->Look()) {
    const absl::Status status = UseTls(tls_files_->texts());
    LOG_IF(ERROR, !status.ok()) << "TLS goes on with its old files: " << status.message();
  }
  const absl::Time expiry = tls_->context().expiry;
  LOG_IF_EVERY_N_SEC(ERROR, expiry < absl::Now(), 60)
      << "the certificate expired at " << InUtc(expiry) << "; new clients will refuse it";
}

bool Access::RenewToken() {
  if (token_file_ == nullptr || !token_file_->Look()) return false;
  const absl::Status status = UseToken(token_file_->texts());
  LOG_IF(INFO, status.ok()) << "the token was renewed";
  LOG_IF(ERROR, !status.ok()) << "the old token stays in use: " << status.message();
  return status.ok();
}

absl::Status Access::UseTls(const SecretFiles::Texts& texts) {
  RETURN_IF_ERROR(texts.status());
  RETURN_IF_ERROR(tls_->Use(PemsOf(*texts)));
  const sockets::Tls::Context context = tls_->context();
  LOG(INFO) << "serving TLS with a certificate that expires at " << InUtc(context.expiry);
  // Not an error, for it may be this machine's clock that is behind.
  LOG_IF(WARNING, context.valid_from > absl::Now())
      << "the certificate is not valid before " << InUtc(context.valid_from);
  return absl::OkStatus();
}

absl::Status Access::UseToken(const SecretFiles::Texts& texts) {
  RETURN_IF_ERROR(texts.status());
  const std::scoped_lock lock(mutex_);
  token_ = texts->front();
  return absl::OkStatus();
}

}  // namespace convlane::transport
