// One HTTP connection: it reads a request, has it answered, writes the answer, and starts again.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "server/transport/http/routes.h"
#include "server/transport/http/wire.h"
#include "server/transport/sockets/port.h"

namespace convlane::rest {

// It lives for as long as a read, a request or a write is under way, and only one ever is.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(std::unique_ptr<sockets::ByteStream> stream, core::Service& service, Routes& routes)
      : stream_(std::move(stream)), service_(service), routes_(routes) {}

  void AwaitRequest();

  // Any thread may call these two. The first cancels the request of a client that has gone, and
  // cuts off a connection that is late, or idle and closing.
  void Check(device::Clock::time_point now);
  void CloseAfterRequest() { is_closing_ = true; }

 private:
  void Receive();
  void Parse();
  void Send(Response response);
  void SetDeadline(device::Clock::time_point deadline, bool is_idle = false);
  void SetHandled(std::shared_ptr<core::Call> call);

  const std::unique_ptr<sockets::ByteStream> stream_;
  core::Service& service_;
  Routes& routes_;
  const device::Clock::time_point opened_ = device::Clock::now();

  std::deque<absl::Cord> unread_;
  // The request's pieces. While they are held they count against the connection, even if the body
  // was copied out of them.
  std::vector<absl::Cord> read_;
  std::optional<RequestReader> reader_;
  std::shared_ptr<core::Call> call_;  // Once the request has begun.
  device::Clock::time_point began_;
  bool has_continued_ = false;
  bool keeps_alive_ = false;
  bool is_head_ = false;

  std::mutex mutex_;
  device::Clock::time_point deadline_ = device::Clock::time_point::max();
  bool is_idle_ = false;
  std::shared_ptr<core::Call> handled_;  // While it waits for its answer.
  std::atomic<bool> is_closing_ = false;
};

}  // namespace convlane::rest
