#include "server/transport/sockets/listener.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "server/transport/sockets/grpc_order.h"
#include "server/transport/sockets/local_user.h"

namespace convlane::sockets {
namespace {

using Address = EventEngine::ResolvedAddress;

template <class Kind>
const Kind& As(const Address& address) {
  return *reinterpret_cast<const Kind*>(address.address());
}

// As long as gRPC then gives a connection to start speaking HTTP/2.
constexpr std::chrono::seconds kHandshakeTime(120);

// For the log.
std::string NameOfPeer(int descriptor, const sockaddr_storage& address) {
  if (address.ss_family == AF_UNIX) {
    ucred owner{};
    socklen_t size = sizeof(owner);
    getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &owner, &size);
    return absl::StrCat("process ", owner.pid);
  }
  std::array<char, NI_MAXHOST> digits{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(reinterpret_cast<const sockaddr*>(&address), sizeof(address), digits.data(),
              digits.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  const std::string_view host = absl::StripPrefix(digits.data(), "::ffff:");
  const bool ipv6 = host.find(':') != std::string_view::npos;
  return absl::StrCat(ipv6 ? "[" : "", host, ipv6 ? "]:" : ":", port.data());
}

// A Unix socket refuses both, and needs neither.
void SetTcpOptions(int descriptor) {
  for (const auto& [option, value] :
       {std::pair{TCP_NODELAY, 1}, {TCP_USER_TIMEOUT, static_cast<int>(kLongestSilence.count())}}) {
    setsockopt(descriptor, IPPROTO_TCP, option, &value, sizeof(value));
  }
}

void ShakeHands(const std::shared_ptr<Socket>& socket, TlsSession& tls,
                absl::AnyInvocable<void(const absl::Status&)> done) {
  const absl::StatusOr<TlsSession::Handshake> state = tls.ShakeHands();
  if (!state.ok() || *state == TlsSession::Handshake::kDone) return done(state.status());
  Task again = [socket, &tls, done = std::move(done)]() mutable {
    ShakeHands(socket, tls, std::move(done));
  };
  if (*state == TlsSession::Handshake::kWantsRead) return socket->WhenReadable(std::move(again));
  socket->WhenWritable(std::move(again));
}

// Shared by what still accepts, or waits to.
class Acceptor : public std::enable_shared_from_this<Acceptor> {
 public:
  Acceptor(ListenerOwner owner, Poller& poller, EventEngine& timers, Network network)
      : owner_(std::move(owner)), poller_(poller), timers_(timers), network_(std::move(network)) {}
  ~Acceptor() {
    // Not from here, for gRPC may hold a lock while it drops the listener.
    timers_.Run(
        Ordered([done = std::move(owner_.on_shutdown)]() mutable { done(absl::OkStatus()); }));
  }

  Poller& poller() const { return poller_; }
  void Stop() { stopped_ = true; }

  void Await(const std::shared_ptr<Socket>& door) {
    door->WhenReadable([self = shared_from_this(), door] { self->Accept(door); });
  }

 private:
  void Accept(const std::shared_ptr<Socket>& door) {
    if (stopped_) return;
    sockaddr_storage address{};
    socklen_t size = sizeof(address);
    const int accepted = accept4(door->descriptor(), reinterpret_cast<sockaddr*>(&address), &size,
                                 SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (accepted < 0 && errno != EAGAIN && errno != ECONNABORTED && !stopped_) {
      // Out of descriptors or memory: trying again at once would spin.
      PLOG_EVERY_N_SEC(ERROR, 10) << "cannot accept a connection";
      timers_.RunAfter(std::chrono::milliseconds(100),
                       Ordered([self = shared_from_this(), door] { self->Await(door); }));
      return;
    }
    Await(door);
    if (accepted < 0) return;
    SetTcpOptions(accepted);
    if (network_.tls != nullptr)
      return Secure(poller_.Adopt(accepted), NameOfPeer(accepted, address));
    HandOver(poller_.Adopt(accepted), NameOfPeer(accepted, address), nullptr);
  }

  void Secure(const std::shared_ptr<Socket>& socket, const std::string& name) {
    const auto tls =
        std::make_shared<TlsSession>(*network_.tls, socket->descriptor(), network_.version);
    const EventEngine::TaskHandle timer =
        timers_.RunAfter(kHandshakeTime, Ordered([weak = std::weak_ptr(socket)] {
                           if (const std::shared_ptr<Socket> late = weak.lock()) late->ShutDown();
                         }));
    // Weak, for gRPC does not stop until this is destroyed.
    ShakeHands(socket, *tls,
               [socket, name, tls, timer, weak = weak_from_this()](const absl::Status& status) {
                 const std::shared_ptr<Acceptor> self = weak.lock();
                 if (self == nullptr || self->stopped_) return;
                 self->timers_.Cancel(timer);
                 if (status.ok()) return self->HandOver(socket, name, tls);
                 self->network_.on_refused_handshake(name, status);
               });
  }

  void HandOver(const std::shared_ptr<Socket>& socket, const std::string& name,
                std::shared_ptr<TlsSession> tls) {
    const std::optional<uid_t> user =
        network_.finds_local_users ? LocalUserOf(socket->descriptor()) : std::nullopt;
    owner_.on_accept(NewEndpoint(socket, network_.peers->Add(name, socket, std::move(tls), user),
                                 network_.closer),
                     owner_.allocators != nullptr
                         ? owner_.allocators->CreateMemoryAllocator("connection")
                         : grpc_event_engine::experimental::MemoryAllocator());
  }

  ListenerOwner owner_;
  Poller& poller_;
  EventEngine& timers_;
  const Network network_;
  std::atomic<bool> stopped_ = false;
};

class SocketListener final : public EventEngine::Listener {
 public:
  SocketListener(std::shared_ptr<Acceptor> acceptor, std::stop_token closing)
      : acceptor_(std::move(acceptor)), closing_(std::move(closing)) {}
  ~SocketListener() override {
    on_closing_.reset();
    Close();
  }

  absl::StatusOr<int> Bind(const Address& address) override {
    const int family = address.address()->sa_family;
    if (family == AF_UNIX) return BindPath(address);
    // 0.0.0.0 stands for IPv6's interfaces too, where there are any.
    if (family == AF_INET && As<sockaddr_in>(address).sin_addr.s_addr == INADDR_ANY) {
      const sockaddr_in6 any{.sin6_family = AF_INET6,
                             .sin6_port = As<sockaddr_in>(address).sin_port};
      if (auto port = Bind({reinterpret_cast<const sockaddr*>(&any), sizeof(any)}); port.ok()) {
        return port;
      }
    }
    RETURN_IF_ERROR(Listen(address));
    // Both families keep it in the same place.
    return ntohs(As<sockaddr_in>(LocalAddressOf(*doors_.back())).sin_port);
  }

  absl::Status Start() override {
    for (const std::shared_ptr<Socket>& door : doors_) acceptor_->Await(door);
    on_closing_.emplace(closing_, [this] { Close(); });
    return absl::OkStatus();
  }

 private:
  void Close() {
    acceptor_->Stop();
    for (const std::shared_ptr<Socket>& door : std::exchange(doors_, {})) door->ShutDown();
    for (const std::filesystem::path& path : std::exchange(paths_, {})) unlink(path.c_str());
  }

  absl::StatusOr<int> BindPath(const Address& address) {
    const std::filesystem::path path = As<sockaddr_un>(address).sun_path;
    // That of a server which was killed.
    if (std::error_code ignored; is_socket(path, ignored)) unlink(path.c_str());
    RETURN_IF_ERROR(Listen(address));
    paths_.push_back(path);
    return 1;  // gRPC takes port 0 for a failure.
  }

  absl::Status Listen(const Address& address) {
    const int descriptor =
        socket(address.address()->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor < 0) return absl::ErrnoToStatus(errno, "making a socket");
    std::shared_ptr<Socket> door = acceptor_->poller().Adopt(descriptor);
    const int yes = 1;
    const int no = 0;
    setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
    setsockopt(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof(no));
    constexpr int kBacklog = 1 << 16;  // Linux lowers it to its own limit.
    if (bind(descriptor, address.address(), address.size()) != 0 ||
        listen(descriptor, kBacklog) != 0) {
      return absl::ErrnoToStatus(errno, "listening");
    }
    doors_.push_back(std::move(door));
    return absl::OkStatus();
  }

  const std::shared_ptr<Acceptor> acceptor_;
  std::vector<std::shared_ptr<Socket>> doors_;
  std::vector<std::filesystem::path> paths_;
  const std::stop_token closing_;
  std::optional<std::stop_callback<std::function<void()>>> on_closing_;
};

}  // namespace

std::unique_ptr<EventEngine::Listener> NewListener(ListenerOwner owner, Poller& poller,
                                                   EventEngine& timers, const Network& network) {
  return std::make_unique<SocketListener>(
      std::make_shared<Acceptor>(std::move(owner), poller, timers, network), network.closing);
}

}  // namespace convlane::sockets
