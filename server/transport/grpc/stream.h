// The rules of a stream: replies in their places, a bounded window of requests, and when to end.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "server/transport/grpc/session.h"

namespace convlane::rpc {

// Thread-safe. It is owned through a shared_ptr, since replies may come after the call has ended.
class Stream : public std::enable_shared_from_this<Stream> {
 public:
  // Past either, with requests unanswered or replies unread, the stream stops reading.
  static constexpr int kWindowRequests = 64;
  static constexpr int64_t kWindowBytes = int64_t{128} << 20;

  // gRPC's side. One read and one write are out at most, and nothing follows End. None of these may
  // call the stream back on the same thread.
  class Transport {
   public:
    virtual ~Transport() = default;
    virtual void Read() = 0;
    virtual void Write(const absl::Cord& message) = 0;
    virtual void End(const absl::Status& status) = 0;
  };

  // With `errors_end_it`, a request that fails ends the stream with its status.
  Stream(Transport& transport, std::unique_ptr<Session> session, bool errors_end_it)
      : transport_(transport), session_(std::move(session)), errors_end_it_(errors_end_it) {}

  void Start();
  // Nothing means that the client has no more.
  void OnRead(std::optional<absl::Cord> request);
  void OnWritten(bool ok);
  // Takes no more requests, answers those that it has, and ends with `status`.
  void Close(const absl::Status& status);
  // Ends without answering them. It or Close must be called, even if the stream ended by itself.
  void Abandon(const absl::Status& status);

 private:
  void OnReply(uint64_t number, int64_t request_bytes, Reply reply);
  void Advance();  // With the mutex held.
  void AdvanceAndFinishSession(std::unique_lock<std::mutex> lock);

  Transport& transport_;
  const std::unique_ptr<Session> session_;
  const bool errors_end_it_;

  std::mutex mutex_;
  std::deque<std::optional<Reply>> slots_;
  uint64_t first_number_ = 0;  // Of the slot at the front.
  int64_t window_bytes_ = 0;   // Of unanswered requests, and of unsent replies.
  bool reading_ = false;       // Until the session has taken the request.
  bool handling_ = false;      // While it takes one.
  bool writing_ = false;
  bool abandoned_ = false;
  bool ended_ = false;
  std::optional<absl::Status> end_status_;
};

}  // namespace convlane::rpc
