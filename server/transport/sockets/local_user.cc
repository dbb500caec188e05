#include "server/transport/sockets/local_user.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>

#include "absl/cleanup/cleanup.h"

namespace convlane::sockets {
namespace {

void Describe(const sockaddr_storage& end, __be32* address, __be16& port) {
  if (end.ss_family == AF_INET) {
    const auto& ipv4 = reinterpret_cast<const sockaddr_in&>(end);
    std::memcpy(address, &ipv4.sin_addr, sizeof(ipv4.sin_addr));
    port = ipv4.sin_port;
  } else {
    const auto& ipv6 = reinterpret_cast<const sockaddr_in6&>(end);
    std::memcpy(address, &ipv6.sin6_addr, sizeof(ipv6.sin6_addr));
    port = ipv6.sin6_port;
  }
}

// Looks up the socket that is connected from `theirs` to `ours`; see sock_diag(7).
std::optional<uid_t> OwnerOf(const sockaddr_storage& theirs, const sockaddr_storage& ours) {
  struct {
    nlmsghdr header;
    inet_diag_req_v2 wanted;
  } question{{.nlmsg_len = sizeof(question),
              .nlmsg_type = SOCK_DIAG_BY_FAMILY,
              .nlmsg_flags = NLM_F_REQUEST},
             {.sdiag_family = static_cast<__u8>(theirs.ss_family),
              .sdiag_protocol = IPPROTO_TCP,
              .id = {.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
  inet_diag_sockid& id = question.wanted.id;
  Describe(theirs, id.idiag_src, id.idiag_sport);
  Describe(ours, id.idiag_dst, id.idiag_dport);

  const int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
  if (kernel < 0) return std::nullopt;
  const absl::Cleanup closer = [kernel] { close(kernel); };
  struct {
    nlmsghdr header;
    inet_diag_msg found;
  } answer{};
  // The answer is there by the time that the question is sent.
  if (send(kernel, &question, sizeof(question), 0) < 0 ||
      recv(kernel, &answer, sizeof(answer), MSG_DONTWAIT) != sizeof(answer) ||
      answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    return std::nullopt;
  }
  // The kernel falls back on whoever listens at that port, and calls a closed socket root's.
  if (answer.found.idiag_state == TCP_LISTEN || answer.found.idiag_inode == 0) return std::nullopt;
  return answer.found.idiag_uid;
}

}  // namespace

std::optional<uid_t> LocalUserOf(int descriptor) {
  sockaddr_storage ours{};
  sockaddr_storage theirs{};
  socklen_t our_size = sizeof(ours);
  socklen_t their_size = sizeof(theirs);
  if (getsockname(descriptor, reinterpret_cast<sockaddr*>(&ours), &our_size) != 0 ||
      getpeername(descriptor, reinterpret_cast<sockaddr*>(&theirs), &their_size) != 0) {
    return std::nullopt;
  }
  if (ours.ss_family != AF_UNIX) return OwnerOf(theirs, ours);
  ucred client{};
  socklen_t size = sizeof(client);
  if (getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &client, &size) != 0) return std::nullopt;
  return client.uid;
}

}  // namespace convlane::sockets
