#include "server/transport/sockets/port.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/un.h>

#include <string_view>
#include <utility>

#include "absl/strings/strip.h"
#include "server/transport/sockets/listener.h"

namespace convlane::sockets {
namespace {

using grpc_event_engine::experimental::Slice;
using grpc_event_engine::experimental::SliceBuffer;

class EndpointStream final : public ByteStream {
 public:
  EndpointStream(std::unique_ptr<EventEngine::Endpoint> endpoint, const Peers& peers,
                 EventEngine& engine)
      : endpoint_(std::move(endpoint)),
        peer_(peers.Find(
            reinterpret_cast<const sockaddr_un*>(endpoint_->GetPeerAddress().address())->sun_path)),
        engine_(engine) {}

  Peer& peer() const override { return *peer_; }

  void Read(int64_t expected_bytes,
            absl::AnyInvocable<void(absl::StatusOr<Pieces>)> done) override {
    EventEngine::Endpoint::ReadArgs arguments;
    arguments.set_read_hint_bytes(expected_bytes);
    endpoint_->Read(
        [this, done = std::move(done)](const absl::Status& status) mutable {
          status.ok() ? done(TakePieces()) : done(status);
        },
        &incoming_, arguments);
  }

  void Write(const absl::Cord& bytes, absl::AnyInvocable<void(absl::Status)> done) override {
    for (const std::string_view chunk : bytes.Chunks()) {
      outgoing_.Append(Slice(grpc_slice_new_with_user_data(
          const_cast<char*>(chunk.data()), chunk.size(),
          [](void* owner) { delete static_cast<absl::Cord*>(owner); }, new absl::Cord(bytes))));
    }
    // The endpoint does not call back if all was sent at once.
    const auto shared = std::make_shared<decltype(done)>(std::move(done));
    if (endpoint_->Write([shared](absl::Status status) { (*shared)(std::move(status)); },
                         &outgoing_, {})) {
      (*shared)(absl::OkStatus());
    }
  }

  void Defer(Task task) override { engine_.Run(std::move(task)); }

 private:
  Pieces TakePieces() {
    Pieces pieces;
    while (incoming_.Count() > 0) {
      // On the heap, for a short slice holds its bytes itself.
      auto slice = std::make_unique<Slice>(incoming_.TakeFirst());
      const std::string_view bytes = slice->as_string_view();
      pieces.push_back(absl::MakeCordFromExternal(bytes, [kept = std::move(slice)] {}));
    }
    return pieces;
  }

  const std::unique_ptr<EventEngine::Endpoint> endpoint_;
  const std::shared_ptr<Peer> peer_;
  EventEngine& engine_;
  SliceBuffer incoming_;
  SliceBuffer outgoing_;
};

class ListeningPort final : public Port {
 public:
  explicit ListeningPort(std::unique_ptr<EventEngine::Listener> listener)
      : listener_(std::move(listener)) {}

  absl::Status Listen(std::string_view host, int port) {
    const std::string name(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
    const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
    addrinfo* first = nullptr;
    if (const int error = getaddrinfo(name.c_str(), nullptr, &hints, &first)) {
      return absl::UnavailableError(gai_strerror(error));
    }
    const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> found(first, freeaddrinfo);
    absl::Status failure;
    for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
      // Both families keep it in the same place.
      reinterpret_cast<sockaddr_in*>(each->ai_addr)->sin_port = htons(number_ > 0 ? number_ : port);
      const absl::StatusOr<int> bound = listener_->Bind({each->ai_addr, each->ai_addrlen});
      // A name may have an address of a family that is switched off.
      failure.Update(bound.status());
      number_ = bound.value_or(number_);
    }
    return number_ > 0 ? listener_->Start() : failure;
  }

  int number() const override { return number_; }

 private:
  const std::unique_ptr<EventEngine::Listener> listener_;
  int number_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Port>> Port::Open(const std::string& host, int port, Poller& poller,
                                                 EventEngine& engine, const Network& network,
                                                 Accept accept) {
  ListenerOwner owner{
      .on_accept =
          [&engine, peers = network.peers, accept = std::move(accept)](
              std::unique_ptr<EventEngine::Endpoint> endpoint, auto /*allocator*/) mutable {
            accept(std::make_unique<EndpointStream>(std::move(endpoint), *peers, engine));
          },
      .on_shutdown = [](const absl::Status& /*status*/) {}};
  auto opened =
      std::make_unique<ListeningPort>(NewListener(std::move(owner), poller, engine, network));
  if (absl::Status status = opened->Listen(host, port); !status.ok()) return status;
  return opened;
}

}  // namespace convlane::sockets
