#include "client/video/url.h"

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace convlane::watch {
namespace {

constexpr std::string_view kAfterScheme = "://";
constexpr std::string_view kSignsOfUrl[] = {kAfterScheme, "rtsp:", "rtsps:", "rtsp//", "rtsps//"};
constexpr size_t kNowhere = std::string_view::npos;

// With its ://. Empty if there is none.
std::string_view SchemeOf(std::string_view location) {
  const size_t end = location.find(kAfterScheme);
  const bool found = end != kNowhere && absl::ascii_isalpha(location[0]) &&
                     std::ranges::all_of(location.substr(0, end), [](char c) {
                       return absl::ascii_isalnum(c) || c == '+' || c == '-' || c == '.';
                     });
  return location.substr(0, found ? end + kAfterScheme.size() : 0);
}

bool ResemblesUrl(std::string_view location) {
  return std::ranges::any_of(
             kSignsOfUrl,
             [&](std::string_view sign) { return absl::StrContainsIgnoreCase(location, sign); }) ||
         location.find('@', location.find(':')) != kNowhere;
}

}  // namespace

bool IsUrl(std::string_view location) {
  std::error_code error;
  return !SchemeOf(location).empty() ||
         (ResemblesUrl(location) && !std::filesystem::exists(location, error));
}

bool HasWrongPort(std::string_view url) {
  url.remove_prefix(SchemeOf(url).size());
  const std::string_view authority = url.substr(0, url.find_first_of("/?#"));
  const size_t colon = authority.find_last_of(":@]");
  if (colon == kNowhere || authority[colon] != ':') return false;
  const std::string_view port = authority.substr(colon + 1);
  return port.empty() || !std::ranges::all_of(port, absl::ascii_isdigit);
}

std::string WithoutSecrets(std::string_view location) {
  if (!IsUrl(location)) return std::string(location);
  const std::string_view scheme = SchemeOf(location);
  const size_t at = location.rfind('@');
  const size_t value = location.find_first_of("?=");
  // The @ may be a part of a query's password.
  if (at != kNowhere && value < at) return absl::StrCat(scheme, "***");
  const size_t host = at == kNowhere ? scheme.size() : at + 1;
  if (value == kNowhere) return absl::StrCat(scheme, location.substr(host));
  return absl::StrCat(scheme, location.substr(host, value + 1 - host), "***");
}

}  // namespace convlane::watch
