#include "server/transport/sockets/engine.h"

#include <grpc/event_engine/event_engine.h>
#include <grpc/grpc.h>

#include <algorithm>
#include <utility>

#include "kernels/backend/resources.h"
#include "server/transport/sockets/grpc_order.h"
#include "server/transport/sockets/listener.h"
#include "server/transport/sockets/poller.h"

namespace convlane::sockets {
namespace {

namespace events = grpc_event_engine::experimental;

// Timers, names, outgoing connections and the work of other threads stay with gRPC's own engine.
class Engine final : public EventEngine, public Sockets {
 public:
  Engine(int threads, Network network) : poller_(threads), network_(std::move(network)) {}

  const Network& network() const override { return network_; }
  absl::StatusOr<std::unique_ptr<Port>> OpenPort(const std::string& host, int port,
                                                 Port::Accept accept) override {
    Network for_http = network_;
    for_http.version = HttpVersion::k1;
    return Port::Open(host, port, poller_, *this, for_http, std::move(accept));
  }

  absl::StatusOr<std::unique_ptr<Listener>> CreateListener(
      Listener::AcceptCallback on_accept, absl::AnyInvocable<void(absl::Status)> on_shutdown,
      const events::EndpointConfig& /*config*/,
      std::unique_ptr<events::MemoryAllocatorFactory> allocators) override {
    return NewListener({std::move(on_accept), std::move(on_shutdown), std::move(allocators)},
                       poller_, *stock_, network_);
  }

  void Run(Task task) override {
    if (Poller::OnItsThread()) return Poller::RunNext(Ordered(std::move(task)));
    stock_->Run(Ordered(std::move(task)));
  }
  void Run(Closure* closure) override {
    Run([closure] { closure->Run(); });
  }
  bool IsWorkerThread() override { return Poller::OnItsThread(); }

  TaskHandle RunAfter(Duration delay, Task task) override {
    return stock_->RunAfter(delay, Ordered(std::move(task)));
  }
  TaskHandle RunAfter(Duration delay, Closure* closure) override {
    return stock_->RunAfter(delay, closure);
  }
  bool Cancel(TaskHandle handle) override { return stock_->Cancel(handle); }
  ConnectionHandle Connect(OnConnectCallback done, const ResolvedAddress& address,
                           const events::EndpointConfig& config, events::MemoryAllocator allocator,
                           Duration timeout) override {
    return stock_->Connect(std::move(done), address, config, std::move(allocator), timeout);
  }
  bool CancelConnect(ConnectionHandle handle) override { return stock_->CancelConnect(handle); }
  absl::StatusOr<std::unique_ptr<DNSResolver>> GetDNSResolver(
      const DNSResolver::ResolverOptions& options) override {
    return stock_->GetDNSResolver(options);
  }

 private:
  const std::shared_ptr<EventEngine> stock_ = events::CreateEventEngine();
  Poller poller_;
  const Network network_;
};

}  // namespace

Sockets& TakeOverSockets(Network network) {
  // More than a small machine's cores, so that one that inflates a large message stalls no others.
  const int threads = std::clamp(UsableCores(), 8, 32);
  const auto engine = std::make_shared<Engine>(threads, std::move(network));
  events::SetDefaultEventEngine(engine);
  return *engine;
}

}  // namespace convlane::sockets
