#include "server/transport/grpc/stream.h"

#include <utility>

namespace convlane::rpc {

void Stream::Start() {
  const std::scoped_lock lock(mutex_);
  Advance();
}

void Stream::OnRead(std::optional<absl::Cord> request) {
  if (!request) return Close(absl::OkStatus());

  std::unique_lock lock(mutex_);
  if (end_status_) return;
  const uint64_t number = first_number_ + slots_.size();
  slots_.push_back({.bytes = static_cast<int64_t>(request->size())});
  window_bytes_ += slots_.back().bytes;
  lock.unlock();

  session_->Handle(*request, [self = shared_from_this(), number](Reply reply) {
    self->OnReply(number, std::move(reply));
  });

  lock.lock();
  reading_ = false;
  Advance();
}

void Stream::OnReply(uint64_t number, Reply reply) {
  const std::scoped_lock lock(mutex_);
  if (ended_) return;
  Slot& slot = slots_[number - first_number_];
  const auto bytes = static_cast<int64_t>(reply.message.size());
  window_bytes_ += bytes - std::exchange(slot.bytes, bytes);
  slot.reply = std::move(reply);
  Advance();
}

void Stream::OnWritten(bool ok) {
  const std::scoped_lock lock(mutex_);
  writing_ = false;
  window_bytes_ -= slots_.front().bytes;
  slots_.pop_front();
  ++first_number_;
  if (!ok) {
    abandoned_ = true;
    end_status_ = absl::CancelledError("the client is gone");
  }
  Advance();
}

void Stream::Close(const absl::Status& status) {
  const std::scoped_lock lock(mutex_);
  if (!end_status_) end_status_ = status;
  Advance();
}

void Stream::Abandon(const absl::Status& status) {
  const std::scoped_lock lock(mutex_);
  abandoned_ = true;
  end_status_ = status;
  Advance();
}

void Stream::Advance() {
  if (ended_) return;
  if (!writing_ && !abandoned_ && !slots_.empty() && slots_.front().reply) {
    const Reply& reply = *slots_.front().reply;
    // A frame that was dropped at the client's wish has not failed.
    if (errors_end_it_ && !reply.status.ok() && !absl::IsAborted(reply.status)) {
      abandoned_ = true;
      end_status_ = reply.status;
    } else {
      writing_ = true;
      transport_.Write(reply.message);
    }
  }

  if (end_status_) {
    if (writing_ || !(abandoned_ || slots_.empty())) return;
    ended_ = true;
    slots_.clear();
    transport_.End(*end_status_);
  } else if (!reading_ && slots_.size() < kWindowRequests && window_bytes_ < kWindowBytes) {
    reading_ = true;
    transport_.Read();
  }
}

}  // namespace convlane::rpc
