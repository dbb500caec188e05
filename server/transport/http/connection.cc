#include "server/transport/http/connection.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/strings/match.h"
#include "server/core/refusal_log.h"
#include "server/transport/sockets/closer.h"

namespace convlane::rest {
namespace {

using device::Clock;

// Longer than load balancers keep theirs, so that it is they who close an idle connection.
constexpr std::chrono::seconds kLongestIdle(620);
// A request may pause this long, and fall this far behind the slowest link's pace.
constexpr std::chrono::seconds kLongestPause(10);

}  // namespace

void Connection::AwaitRequest() {
  reader_.emplace();
  call_ = nullptr;
  has_continued_ = keeps_alive_ = is_head_ = false;
  if (unread_.empty()) return Receive();
  // Requests that were sent together would otherwise nest.
  stream_->Defer([self = shared_from_this()] { self->Parse(); });
}

void Connection::Receive() {
  const Clock::time_point now = Clock::now();
  if (call_ == nullptr) {
    SetDeadline(now + kLongestIdle, /*is_idle=*/true);
  } else {
    const auto body_bytes = static_cast<int64_t>(reader_->request().body.size());
    SetDeadline(std::min<Clock::time_point>(now, began_ + body_bytes * sockets::kSlowestByte) +
                kLongestPause);
  }
  stream_->Read(reader_->bytes_to_come(), [self = shared_from_this()](auto pieces) {
    self->SetDeadline(Clock::time_point::max());
    if (!pieces.ok()) return;
    for (absl::Cord& piece : *pieces) self->unread_.push_back(std::move(piece));
    self->Parse();
  });
}

void Connection::Parse() {
  if (call_ == nullptr) {
    began_ = Clock::now();
    call_ = std::make_shared<core::Call>();
    call_->client = stream_->peer().id();
    call_->peer = stream_->peer().name();
    call_->local_user = stream_->peer().local_user();
    call_->account = service_.AccountOf(call_->client);
  }
  Request& request = reader_->request();
  while (!unread_.empty() && !reader_->is_done()) {
    read_.push_back(unread_.front());
    if (const absl::Status status = reader_->Take(unread_.front()); !status.ok()) {
      return Send(Refused(*call_, status));
    }
    if (unread_.front().empty()) unread_.pop_front();
  }
  if (!reader_->has_header()) return Receive();

  is_head_ = request.method == "HEAD";
  // The rest of a refused body is not read, so nothing can follow it.
  keeps_alive_ = request.keeps_alive && reader_->is_done();
  if (std::optional<Response> refusal = routes_.Screen(request, *call_))
    return Send(*std::move(refusal));
  if (reader_->is_done()) {
    read_.clear();
    SetHandled(call_);
    return routes_.Handle(
        std::move(request), call_,
        [self = shared_from_this()](Response response) { self->Send(std::move(response)); });
  }
  if (!absl::EqualsIgnoreCase(request.Header("expect"), "100-continue") ||
      std::exchange(has_continued_, true)) {
    return Receive();
  }
  stream_->Write(absl::Cord("HTTP/1.1 100 Continue\r\n\r\n"),
                 [self = shared_from_this()](const absl::Status& status) {
                   if (status.ok()) self->Receive();
                 });
}

void Connection::Send(Response response) {
  read_.clear();
  reader_.reset();
  SetHandled(nullptr);
  const bool goes_on =
      keeps_alive_ && !is_closing_ && Clock::now() - opened_ < routes_.options().max_connection_age;
  stream_->Write(Serialize(response, goes_on, !is_head_),
                 [self = shared_from_this(), goes_on,
                  ticket = std::move(response.ticket)](const absl::Status& status) mutable {
                   ticket = nullptr;
                   if (status.ok() && goes_on) self->AwaitRequest();
                 });
}

void Connection::SetDeadline(Clock::time_point deadline, bool is_idle) {
  const std::scoped_lock lock(mutex_);
  deadline_ = deadline;
  is_idle_ = is_idle;
}

void Connection::SetHandled(std::shared_ptr<core::Call> call) {
  const std::scoped_lock lock(mutex_);
  handled_ = std::move(call);
}

void Connection::Check(Clock::time_point now) {
  const std::scoped_lock lock(mutex_);
  sockets::Peer& peer = stream_->peer();
  if (handled_ != nullptr && peer.has_hung_up()) handled_->cancelled = true;
  if (is_idle_ && is_closing_) {
    // Once it is cut off, the client's next bytes would reset what is left of its last reply.
    deadline_ = std::min<Clock::time_point>(
        deadline_, peer.has_undelivered_bytes() ? now + sockets::kLongestSilence : now);
  }
  // Bytes that wait in the kernel mean that it is the server that is late.
  if (now < deadline_ || peer.has_unread_bytes()) return;
  if (!is_idle_) {
    core::LogRefusal("an HTTP request", peer.name(),
                     absl::DeadlineExceededError("it came too slowly"));
  }
  peer.CutOff();
}

}  // namespace convlane::rest
