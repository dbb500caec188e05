#include "server/metrics/http_server.h"

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/empty_body.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <chrono>
#include <exception>
#include <list>
#include <optional>
#include <set>
#include <thread>
#include <utility>

#include "absl/log/log.h"
#include "absl/strings/strip.h"

namespace convlane::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast::http;
using namespace std::chrono_literals;
using asio::ip::tcp;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;

constexpr size_t kMaxConnections = 128;
// For a request and its reply. Prometheus keeps its connection between scrapes, a minute at most.
constexpr auto kExchangeTime = 75s;
// A connection has this long to be answered before it must make room.
constexpr auto kLeastStay = 20ms;

// Lives for as long as a read or a write is under way.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(tcp::socket socket, const Server::Handler& handler, std::function<void()> on_closed)
      : socket_(std::move(socket)),
        deadline_(socket_.get_executor()),
        handler_(handler),
        on_closed_(std::move(on_closed)) {}

  Clock::time_point quiet_since() const { return deadline_.expiry() - kExchangeTime; }

  void Read() {
    deadline_.expires_after(kExchangeTime);
    deadline_.async_wait([self = shared_from_this()](error_code cancelled) {
      if (!cancelled) self->Close();
    });
    beast::async_read_header(
        socket_, buffer_, request_.emplace(),
        [self = shared_from_this()](error_code error, size_t /*bytes*/) { self->Answer(error); });
  }

  void Close() {
    if (!socket_.is_open()) return;
    error_code ignored;
    std::ignore = socket_.close(ignored);
    deadline_.cancel();
    on_closed_();
  }

 private:
  void Answer(error_code error) {
    if (error == beast::error::end_of_stream || !socket_.is_open()) return Close();
    const auto& request = request_->get();
    const bool is_head = request.method() == beast::verb::head;
    Reply reply;
    response_ = {};
    if (error) {
      reply = {400, error.message() + "\n"};
    } else if (is_head || request.method() == beast::verb::get) {
      const std::string_view target = request.target();
      reply = handler_(target.substr(0, target.find('?')));
    } else {
      reply = {405, "only GET and HEAD are served\n"};
      response_.set(beast::field::allow, "GET, HEAD");
    }
    response_.version(request.version());
    response_.result(reply.status);
    response_.set(beast::field::content_type, reply.content_type);
    response_.content_length(reply.body.size());
    // A request's body is never read, so nothing can follow one.
    response_.keep_alive(!error && request.keep_alive() && request_->is_done());
    if (!is_head) response_.body() = std::move(reply.body);
    beast::async_write(socket_, response_,
                       [self = shared_from_this()](error_code failure, size_t /*bytes*/) {
                         if (failure || !self->response_.keep_alive()) return self->Close();
                         std::string().swap(self->response_.body());
                         self->Read();
                       });
  }

  tcp::socket socket_;
  asio::steady_timer deadline_;
  const Server::Handler& handler_;
  const std::function<void()> on_closed_;
  boost::beast::flat_buffer buffer_;
  std::optional<beast::request_parser<beast::empty_body>> request_;
  beast::response<beast::string_body> response_;
};

class AsioServer final : public Server {
 public:
  explicit AsioServer(Handler handler) : handler_(std::move(handler)) {}
  ~AsioServer() override { context_.stop(); }

  // Throws, as Asio does.
  void Listen(const std::string& host, const std::string& port) {
    std::set<tcp::endpoint> endpoints;
    for (const auto& each : tcp::resolver(context_).resolve(host, port, tcp::resolver::passive)) {
      endpoints.insert(each.endpoint());
    }
    // As for gRPC, whatever /etc/hosts says.
    if (host == "localhost")
      endpoints.emplace(asio::ip::address_v6::loopback(), endpoints.begin()->port());
    error_code error;
    for (tcp::endpoint endpoint : endpoints) {
      if (!doors_.empty()) endpoint.port(this->port());
      if (endpoint.address().is_unspecified()) {
        error = Open({tcp::v6(), endpoint.port()});
        if (error) error = Open({tcp::v4(), endpoint.port()});
        break;
      }
      // A name may have an address of a family that is switched off.
      error = Open(endpoint);
      if (error == asio::error::address_in_use) break;
    }
    if (doors_.empty() || error == asio::error::address_in_use) {
      throw boost::system::system_error(error);
    }
    KeepSpare();
    for (Door& door : doors_) Await(door);
    thread_ = std::jthread([this] { context_.run(); });
  }

  int port() const override { return port_; }

 private:
  struct Door {
    tcp::acceptor acceptor;
    asio::steady_timer pause;
  };

  error_code Open(const tcp::endpoint& endpoint) try {
    tcp::acceptor acceptor(context_, endpoint.protocol());
    acceptor.set_option(tcp::acceptor::reuse_address(true));
    if (endpoint.address().is_v6()) acceptor.set_option(asio::ip::v6_only(false));
    acceptor.non_blocking(true);
    acceptor.bind(endpoint);
    acceptor.listen();
    port_ = acceptor.local_endpoint().port();
    doors_.push_back({std::move(acceptor), asio::steady_timer(context_)});
    return {};
  } catch (const boost::system::system_error& error) {
    return error.code();
  }

  // Not async_accept, which fails at once while descriptors are out, though no client waits.
  void Await(Door& door) {
    door.acceptor.async_wait(tcp::acceptor::wait_read, [this, &door](error_code /*error*/) {
      if (Accept(door)) return Await(door);
      door.pause.expires_after(kLeastStay);
      door.pause.async_wait([this, &door](error_code /*error*/) { Await(door); });
    });
  }

  // False if there is no room now.
  bool Accept(Door& door) {
    if (connections_.size() >= kMaxConnections && !DropQuietest()) return false;
    error_code error;
    tcp::socket socket = door.acceptor.accept(error);
    const bool lacks_descriptors = error == asio::error::no_descriptors ||
                                   error == boost::system::errc::too_many_files_open_in_system;
    if (lacks_descriptors && (spare_.is_open() || DropQuietest())) {
      std::ignore = spare_.close(error);
      socket = door.acceptor.accept(error);
    }
    KeepSpare();
    if (error == asio::error::would_block || error == asio::error::connection_aborted) return true;
    if (error) {
      LOG_EVERY_N_SEC(ERROR, 10) << "cannot accept an HTTP connection: " << error.message();
      return false;
    }
    const auto place = connections_.emplace(connections_.end());
    *place = std::make_shared<Connection>(std::move(socket), handler_, [this, place] {
      connections_.erase(place);
      KeepSpare();
    });
    (*place)->Read();
    return true;
  }

  bool DropQuietest() {
    const auto quietest = std::ranges::min_element(connections_, {}, &Connection::quiet_since);
    if (quietest == connections_.end() || Clock::now() - (*quietest)->quiet_since() < kLeastStay) {
      return false;
    }
    std::shared_ptr(*quietest)->Close();
    return true;
  }

  // Holds a descriptor, so that a scrape or a probe is answered when the process has none left.
  void KeepSpare() {
    error_code ignored;
    if (!spare_.is_open()) std::ignore = spare_.open(tcp::v4(), ignored);
  }

  const Handler handler_;
  asio::io_context context_{1};
  std::list<Door> doors_;
  int port_ = 0;
  tcp::socket spare_{context_};
  std::list<std::shared_ptr<Connection>> connections_;
  std::jthread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const std::string& address,
                                                      Handler handler) try {
  const size_t colon = address.rfind(':');
  const std::string_view host = std::string_view(address).substr(0, colon);
  auto server = std::make_unique<AsioServer>(std::move(handler));
  server->Listen(std::string(absl::StripSuffix(absl::StripPrefix(host, "["), "]")),
                 address.substr(colon + 1));
  return server;
} catch (const boost::system::system_error& error) {
  return absl::UnavailableError(
      error.code() == asio::error::address_in_use ? "the port is in use" : error.code().message());
}

}  // namespace convlane::http
