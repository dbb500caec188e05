#include "client/video/url.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace convlane::watch {
namespace {

constexpr std::string_view kAfterScheme = "://";
constexpr size_t kNowhere = std::string_view::npos;

}  // namespace

bool IsUrl(std::string_view location) {
  const size_t end = location.find(kAfterScheme);
  return end != kNowhere && absl::ascii_isalpha(location[0]) &&
         std::ranges::all_of(location.substr(0, end), [](char c) {
           return absl::ascii_isalnum(c) || c == '+' || c == '-' || c == '.';
         });
}

std::string WithoutSecrets(std::string_view location) {
  if (!IsUrl(location)) return std::string(location);
  const size_t start = location.find(kAfterScheme) + kAfterScheme.size();
  const std::string_view scheme = location.substr(0, start);
  const size_t at = location.rfind('@');
  const size_t value = location.find_first_of("?=");
  // The @ may be a part of a query's password.
  if (at != kNowhere && value < at) return absl::StrCat(scheme, "***");
  const size_t host = at == kNowhere ? start : at + 1;
  if (value == kNowhere) return absl::StrCat(scheme, location.substr(host));
  return absl::StrCat(scheme, location.substr(host, value + 1 - host), "***");
}

}  // namespace convlane::watch
