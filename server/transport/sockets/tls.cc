#include "server/transport/sockets/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "kernels/ops/errors.h"

namespace convlane::sockets {
namespace {

using Certificates = std::vector<std::shared_ptr<X509>>;

// Empties this thread's errors, which would otherwise be taken for those of its next call.
std::string_view TakeError() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "no reason given";
}

std::shared_ptr<BIO> Reader(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), BIO_free};
}

// In place of OpenSSL's, which would ask at the terminal.
int NoPassword(char* /*text*/, int /*size*/, int /*writing*/, void* /*user*/) { return -1; }

absl::StatusOr<Certificates> ReadCertificates(const std::string& pem, std::string_view what) {
  const std::shared_ptr<BIO> reader = Reader(pem);
  Certificates certificates;
  while (X509* next = PEM_read_bio_X509_AUX(reader.get(), nullptr, NoPassword, nullptr)) {
    certificates.emplace_back(next, X509_free);
  }
  const bool read_all = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  const std::string_view reason = TakeError();
  if (read_all && !certificates.empty()) return certificates;
  return Invalid(what, " is not a list of PEM certificates: ", reason);
}

absl::Time TimeOf(const ASN1_TIME* time) {
  std::tm parts{};
  ASN1_TIME_to_tm(time, &parts);
  return absl::FromTM(parts, absl::UTCTimeZone());
}

int ChooseProtocol(SSL* ssl, const unsigned char** chosen, unsigned char* chosen_size,
                   const unsigned char* offered, unsigned offered_size, void* /*user*/) {
  const auto version = *static_cast<const HttpVersion*>(SSL_get_app_data(ssl));
  // Each follows its length.
  const std::string_view ours = version == HttpVersion::k2 ? "\2h2" : "\10http/1.1\10http/1.0";
  const int outcome = SSL_select_next_proto(const_cast<unsigned char**>(chosen), chosen_size,
                                            reinterpret_cast<const unsigned char*>(ours.data()),
                                            ours.size(), offered, offered_size);
  return outcome == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

std::shared_ptr<SSL_CTX> NewContext() {
  // Threads may still be in OpenSSL when the process exits.
  OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, nullptr);
  std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX* ssl = context.get();
  CHECK(ssl != nullptr) << TakeError();
  // RFC 9113, section 9.2.
  SSL_CTX_set_min_proto_version(ssl, TLS1_2_VERSION);
  SSL_CTX_set_cipher_list(ssl, "ECDHE+AESGCM:ECDHE+CHACHA20");
  SSL_CTX_set_options(ssl, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_alpn_select_cb(ssl, ChooseProtocol, nullptr);
  // A resumed session would lack the client's chain, which CheckTrust needs.
  SSL_CTX_set_options(ssl, SSL_OP_NO_TICKET);
  SSL_CTX_set_num_tickets(ssl, 0);
  SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_mode(ssl, SSL_MODE_RELEASE_BUFFERS);
  return context;
}

absl::Status SetIdentity(SSL_CTX* ssl, const Certificates& chain, const std::string& key_pem) {
  const std::shared_ptr<EVP_PKEY> key(
      PEM_read_bio_PrivateKey(Reader(key_pem).get(), nullptr, NoPassword, nullptr), EVP_PKEY_free);
  if (key == nullptr) {
    return Invalid("the key is not a PEM private key without a password: ", TakeError());
  }
  if (X509_check_private_key(chain.front().get(), key.get()) != 1) {
    return Invalid("the key is not the certificate's: ", TakeError());
  }
  const auto add = [&](const auto& issuer) { return SSL_CTX_add1_chain_cert(ssl, issuer.get()); };
  if (SSL_CTX_use_cert_and_key(ssl, chain.front().get(), key.get(), nullptr, 1) == 1 &&
      std::all_of(chain.begin() + 1, chain.end(), add)) {
    return absl::OkStatus();
  }
  return Invalid("the certificate cannot be used: ", TakeError());
}

absl::Status RequireClientsOf(SSL_CTX* ssl, const std::string& authority_pem) {
  ASSIGN_OR_RETURN(const Certificates authorities,
                   ReadCertificates(authority_pem, "the clients' authority"));
  X509_STORE* store = SSL_CTX_get_cert_store(ssl);
  X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);  // An intermediate may be the authority.
  for (const std::shared_ptr<X509>& authority : authorities) {
    X509_STORE_add_cert(store, authority.get());
    SSL_CTX_add_client_CA(ssl, authority.get());
  }
  SSL_CTX_set_verify(ssl, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  return absl::OkStatus();
}

}  // namespace

absl::Status Tls::Use(const Pems& pems) {
  ASSIGN_OR_RETURN(const Certificates chain, ReadCertificates(pems.certificate, "the certificate"));
  Context context{.ssl = NewContext(),
                  .valid_from = TimeOf(X509_get0_notBefore(chain.front().get())),
                  .expiry = TimeOf(X509_get0_notAfter(chain.front().get()))};
  if (context.expiry < absl::Now()) {
    return Invalid("the certificate expired at ",
                   absl::FormatTime(context.expiry, absl::UTCTimeZone()));
  }
  RETURN_IF_ERROR(SetIdentity(context.ssl.get(), chain, pems.key));
  if (!pems.client_authority.empty()) {
    RETURN_IF_ERROR(RequireClientsOf(context.ssl.get(), pems.client_authority));
  }
  const std::scoped_lock lock(mutex_);
  context_ = std::move(context);
  return absl::OkStatus();
}

Tls::Context Tls::context() const {
  const std::scoped_lock lock(mutex_);
  return context_;
}

TlsSession::TlsSession(const Tls& tls, int descriptor, HttpVersion version)
    : trusted_by_(tls.context().ssl),
      ssl_(SSL_new(trusted_by_.get()), SSL_free),
      version_(version) {
  CHECK(ssl_ != nullptr && SSL_set_fd(ssl_.get(), descriptor) == 1) << TakeError();
  SSL_set_app_data(ssl_.get(), &version_);
}

absl::StatusOr<TlsSession::Handshake> TlsSession::ShakeHands() {
  const std::scoped_lock lock(mutex_);
  ERR_clear_error();
  switch (SSL_get_error(ssl_.get(), SSL_accept(ssl_.get()))) {
    case SSL_ERROR_NONE:
      // From here on the caller writes to the socket, so that reading never waits for room there.
      SSL_set0_wbio(ssl_.get(), BIO_new(BIO_s_mem()));
      return Handshake::kDone;
    case SSL_ERROR_WANT_READ:
      return Handshake::kWantsRead;
    case SSL_ERROR_WANT_WRITE:
      return Handshake::kWantsWrite;
    case SSL_ERROR_SSL:
      break;
    default:
      return absl::CancelledError(TakeError());
  }
  const std::string_view reason = TakeError();
  const auto verdict = SSL_get_verify_result(ssl_.get());
  if (verdict == X509_V_OK) return absl::UnauthenticatedError(absl::StrCat("TLS: ", reason));
  return absl::UnauthenticatedError(
      absl::StrCat("TLS: the client's certificate: ", X509_verify_cert_error_string(verdict)));
}

absl::StatusOr<size_t> TlsSession::Read(std::span<std::byte> room) {
  ERR_clear_error();
  size_t filled = 0;
  while (filled < room.size()) {
    const std::scoped_lock lock(mutex_);
    size_t bytes = 0;
    if (SSL_read_ex(ssl_.get(), &room[filled], room.size() - filled, &bytes) != 1) {
      if (SSL_get_error(ssl_.get(), 0) == SSL_ERROR_WANT_READ) break;
      return absl::UnavailableError(absl::StrCat("the TLS connection ended: ", TakeError()));
    }
    filled += bytes;
  }
  return filled;
}

size_t TlsSession::pending_bytes() const {
  const std::scoped_lock lock(mutex_);
  return SSL_pending(ssl_.get());
}

absl::StatusOr<std::string> TlsSession::Encrypt(std::span<const std::byte> plain) {
  const std::scoped_lock lock(mutex_);
  size_t bytes = 0;
  if (SSL_write_ex(ssl_.get(), plain.data(), plain.size(), &bytes) != 1) {
    return absl::UnavailableError(absl::StrCat("the TLS connection ended: ", TakeError()));
  }
  BIO* output = SSL_get_wbio(ssl_.get());
  std::string records(BIO_ctrl_pending(output), 0);
  BIO_read_ex(output, records.data(), records.size(), &bytes);
  return records;
}

absl::Status TlsSession::CheckTrust(const Tls& tls) {
  const std::shared_ptr<SSL_CTX> current = tls.context().ssl;
  const std::scoped_lock lock(mutex_);
  X509* certificate = SSL_get0_peer_certificate(ssl_.get());
  if (std::exchange(trusted_by_, current) == current || certificate == nullptr) {
    return absl::OkStatus();
  }
  const std::shared_ptr<X509_STORE_CTX> check(X509_STORE_CTX_new(), X509_STORE_CTX_free);
  X509_STORE_CTX_init(check.get(), SSL_CTX_get_cert_store(current.get()), certificate,
                      SSL_get_peer_cert_chain(ssl_.get()));
  // A connection may outlast the certificate that it began with.
  X509_STORE_CTX_set_flags(check.get(), X509_V_FLAG_NO_CHECK_TIME);
  if (X509_verify_cert(check.get()) == 1) return absl::OkStatus();
  return absl::UnauthenticatedError(
      absl::StrCat("its certificate is no longer trusted: ",
                   X509_verify_cert_error_string(X509_STORE_CTX_get_error(check.get()))));
}

}  // namespace convlane::sockets
