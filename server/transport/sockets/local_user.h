// Who is at the other end of a connection, if that end is on this machine.
#pragma once

#include <sys/types.h>

#include <optional>

namespace convlane::sockets {

// The kernel's word, for a Unix or a TCP socket. It knows only the TCP sockets of our own network
// namespace.
std::optional<uid_t> LocalUserOf(int descriptor);

}  // namespace convlane::sockets
