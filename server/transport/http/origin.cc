#include "server/transport/http/origin.h"

#include <Poco/Net/IPAddress.h>

#include <algorithm>
#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "text/quoted.h"

namespace convlane::rest {
namespace {

std::optional<Poco::Net::IPAddress> AsAddress(std::string_view host) {
  Poco::Net::IPAddress address;
  const std::string bare(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
  // Poco takes the address of all zeros for a failure.
  const bool is_address =
      bare == "0.0.0.0" || bare == "::" || Poco::Net::IPAddress::tryParse(bare, address);
  return is_address ? std::optional(address) : std::nullopt;
}

std::string_view WithoutPort(std::string_view authority) {
  return authority.ends_with(']') ? authority : authority.substr(0, authority.rfind(':'));
}

}  // namespace

bool IsLoopback(std::string_view host) {
  const auto address = AsAddress(host);
  return address ? address->isLoopback() : absl::EqualsIgnoreCase(host, "localhost");
}

absl::Status CheckOrigin(const Request& request, const OriginRules& rules) {
  const auto is_listed = [&](std::string_view authority) {
    return std::ranges::any_of(rules.names, [&](const std::string& name) {
      return absl::EqualsIgnoreCase(name, WithoutPort(authority));
    });
  };
  const std::string_view host = request.Header("host");
  const std::string_view origin = request.Header("origin");
  const std::string_view site = absl::StripPrefix(absl::StripPrefix(origin, "https://"), "http://");
  // A proxy may have changed the Host.
  if (!origin.empty() && !absl::EqualsIgnoreCase(site, host) && !is_listed(site)) {
    return absl::PermissionDeniedError(
        absl::StrCat("the page at ", Quoted(origin),
                     " may not call this server; --http-names can allow its name"));
  }
  // Any site can make its name lead here, but not a certificate fit it. Programs that reach a
  // server on a network use names that it does not know, and send no Origin.
  if (host.empty() || rules.has_tls || (origin.empty() && !rules.is_loopback_only) ||
      is_listed(host) || IsLoopback(WithoutPort(host)) || AsAddress(WithoutPort(host))) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError(
      absl::StrCat("the server does not go by the name ", Quoted(WithoutPort(host)),
                   "; use its address, or list the name in --http-names"));
}

}  // namespace convlane::rest
