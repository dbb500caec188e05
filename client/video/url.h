// Cameras' URLs, which often hold a password.
#pragma once

#include <string>
#include <string_view>

namespace convlane::watch {

// Also of a mistyped one, unless a file has that name.
bool IsUrl(std::string_view location);

// Leaves out each place where cameras take a password: before an @, in a query, and as KEY=VALUE in
// the path. Anything but a URL stays as it is.
std::string WithoutSecrets(std::string_view location);

}  // namespace convlane::watch
