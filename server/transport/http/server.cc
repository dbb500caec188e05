#include "server/transport/http/server.h"

#include <condition_variable>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/backend/periodic.h"
#include "server/transport/http/connection.h"

namespace convlane::rest {
namespace {

// Thread-safe. The port's handshakes share it, for one may end after the server has.
class Connections : public std::enable_shared_from_this<Connections> {
 public:
  // Null once it is closed.
  std::shared_ptr<Connection> Add(std::unique_ptr<sockets::ByteStream> stream,
                                  core::Service& service, Routes& routes) {
    const std::scoped_lock lock(mutex_);
    if (is_closed_) return nullptr;
    const uint64_t id = stream->peer().id();
    std::shared_ptr<Connection> connection(
        new Connection(std::move(stream), service, routes),
        [self = shared_from_this(), id](const Connection* ended) {
          delete ended;
          self->Remove(id);
        });
    open_[id] = connection;
    return connection;
  }

  std::vector<std::shared_ptr<Connection>> All() const {
    std::vector<std::shared_ptr<Connection>> all;
    const std::scoped_lock lock(mutex_);
    for (const auto& [id, weak] : open_) {
      if (std::shared_ptr<Connection> connection = weak.lock())
        all.push_back(std::move(connection));
    }
    return all;
  }

  void Close() {
    const std::scoped_lock lock(mutex_);
    is_closed_ = true;
  }

  void WaitUntilNone() {
    std::unique_lock lock(mutex_);
    removed_.wait(lock, [&] { return open_.empty(); });
  }

 private:
  void Remove(uint64_t id) {
    const std::scoped_lock lock(mutex_);
    open_.erase(id);
    removed_.notify_all();
  }

  mutable std::mutex mutex_;
  std::condition_variable removed_;
  std::map<uint64_t, std::weak_ptr<Connection>> open_;
  bool is_closed_ = false;
};

class HttpServer final : public Server {
 public:
  HttpServer(core::Service& service, const transport::Access& access, sockets::Sockets& sockets,
             shm::Regions& regions, Routes::Options options)
      : service_(service),
        sockets_(sockets),
        routes_(service, access, regions, std::move(options)) {}

  ~HttpServer() override {
    StopTaking();
    connections_->WaitUntilNone();
    sockets_.network().closer->WaitForAll();
  }

  absl::Status Listen(const std::string& host, int port) {
    auto opened = sockets_.OpenPort(
        host, port,
        [connections = connections_, &service = service_, &routes = routes_](auto stream) {
          if (const auto added = connections->Add(std::move(stream), service, routes))
            added->AwaitRequest();
        });
    if (!opened.ok()) {
      return absl::UnavailableError(absl::StrCat("cannot serve HTTP on ", host, ", port ", port,
                                                 ": ", opened.status().message()));
    }
    port_ = *std::move(opened);
    number_ = port_->number();
    return absl::OkStatus();
  }

  int port() const override { return number_; }

  void StopTaking() override {
    port_ = nullptr;
    connections_->Close();
    for (const auto& connection : connections_->All()) connection->CloseAfterRequest();
  }

 private:
  core::Service& service_;
  sockets::Sockets& sockets_;
  Routes routes_;
  const std::shared_ptr<Connections> connections_ = std::make_shared<Connections>();
  std::unique_ptr<sockets::Port> port_;
  int number_ = 0;
  // Often, since video recorders give up on a request after 0.1 s.
  std::jthread timer_ = RunEvery(std::chrono::milliseconds(50), [this] {
    const device::Clock::time_point now = device::Clock::now();
    for (const auto& connection : connections_->All()) connection->Check(now);
  });
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(
    core::Service& service, const transport::Access& access, sockets::Sockets& sockets,
    shm::Regions& regions, const std::string& host, int port, Routes::Options options) {
  options.origins.is_loopback_only = IsLoopback(host);
  options.origins.has_tls = access.tls() != nullptr;
  auto server = std::make_unique<HttpServer>(service, access, sockets, regions, std::move(options));
  if (absl::Status status = server->Listen(host, port); !status.ok()) return status;
  return server;
}

}  // namespace convlane::rest
