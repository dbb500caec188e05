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
  const auto bytes = static_cast<int64_t>(request->size());
  slots_.emplace_back();
  window_bytes_ += bytes;
  handling_ = true;
  lock.unlock();

  session_->Handle(*request, [self = shared_from_this(), number, bytes](Reply reply) {
    self->OnReply(number, bytes, std::move(reply));
  });

  lock.lock();
  reading_ = handling_ = false;
  AdvanceAndFinishSession(std::move(lock));
}

void Stream::OnReply(uint64_t number, int64_t request_bytes, Reply reply) {
  const std::scoped_lock lock(mutex_);
  if (ended_) return;
  window_bytes_ += static_cast<int64_t>(reply.message.size()) - request_bytes;
  const uint64_t place = reply.place.value_or(number);
  slots_[place - first_number_] = std::move(reply);
  Advance();
}

void Stream::OnWritten(bool ok) {
  const std::scoped_lock lock(mutex_);
  writing_ = false;
  window_bytes_ -= static_cast<int64_t>(slots_.front()->message.size());
  slots_.pop_front();
  ++first_number_;
  if (!ok) {
    abandoned_ = true;
    end_status_ = absl::CancelledError("the client is gone");
  }
  Advance();
}

void Stream::Close(const absl::Status& status) {
  std::unique_lock lock(mutex_);
  if (!end_status_) end_status_ = status;
  AdvanceAndFinishSession(std::move(lock));
}

void Stream::Abandon(const absl::Status& status) {
  std::unique_lock lock(mutex_);
  abandoned_ = true;
  end_status_ = status;
  AdvanceAndFinishSession(std::move(lock));
}

void Stream::AdvanceAndFinishSession(std::unique_lock<std::mutex> lock) {
  Advance();
  // The end must not overtake a request that the session is still taking.
  if (!end_status_ || handling_) return;
  const absl::Status status = *end_status_;
  lock.unlock();
  session_->Finish(status);
}

void Stream::Advance() {
  if (ended_) return;
  if (!writing_ && !abandoned_ && !slots_.empty() && slots_.front()) {
    const Reply& reply = *slots_.front();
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
