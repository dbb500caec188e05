// Cameras' URLs, which often hold a password.
#pragma once

#include <string>
#include <string_view>

namespace convlane::watch {

// Whose certificate an rtsps:// camera may show. By default, the system's authorities must sign it.
struct CameraTrust {
  std::string authority_file;
  bool insecure = false;  // Anyone's.
};

// Also of a mistyped one, unless a file has that name.
bool IsUrl(std::string_view location);

inline bool UsesTls(std::string_view location) { return location.starts_with("rtsps://"); }

// An unencoded /, ? or # in a password ends the host early, so that the password seems a port.
bool HasWrongPort(std::string_view url);

// Leaves out each place where cameras take a password: before an @, in a query, and as KEY=VALUE in
// the path. Anything but a URL stays as it is.
std::string WithoutSecrets(std::string_view location);

}  // namespace convlane::watch
