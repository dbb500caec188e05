#include "client/load/sender.h"

#include <grpcpp/generic/generic_stub_callback.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>
#include <utility>

#include "absl/time/clock.h"

namespace convlane::load {
namespace {

class UnarySender final : public Sender {
 public:
  explicit UnarySender(Options options)
      : options_(std::move(options)), next_request_(options_.first_request) {}

  void Send(Clock::time_point due) override {
    struct Call {
      grpc::ClientContext context;
      grpc::ByteBuffer request;
      grpc::ByteBuffer reply;
    };
    const Workload& workload = *options_.workload;
    const client::Slices& slices = workload.requests[next_request_++ % workload.requests.size()];
    const auto call = std::make_shared<Call>();
    call->request = grpc::ByteBuffer(slices.data(), slices.size());
    call->context.set_deadline(absl::ToChronoTime(absl::Now() + options_.connection->timeout));
    client::AddToken(*options_.connection, call->context);
    grpc::GenericStubCallback(options_.channel)
        .UnaryCall(&call->context, workload.unary_method, {}, &call->request, &call->reply,
                   [call, due, done = options_.done, &workload](const grpc::Status& status) {
                     done(due, status.ok() ? workload.read_reply(call->reply, false).outcome
                                           : Outcome{client::ToStatus(status)});
                   });
  }

 private:
  const Options options_;
  std::atomic<size_t> next_request_;
};

// Keeps itself alive until gRPC is done with it.
class Stream final : public grpc::ClientBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer> {
 public:
  explicit Stream(Sender::Options options) : options_(std::move(options)) {}

  static std::shared_ptr<Stream> Open(const Sender::Options& options, Clock::time_point due) {
    auto stream = std::make_shared<Stream>(options);
    stream->self_ = stream;
    client::AddToken(*options.connection, stream->context_);
    grpc::GenericStubCallback(options.channel)
        .PrepareBidiStreamingCall(&stream->context_, options.workload->stream_method, {},
                                  stream.get());
    stream->AddHold();  // For the writes that start outside reactions, until `ended_`.
    stream->Send(due);
    stream->StartRead(&stream->reply_);
    stream->StartCall();
    return stream;
  }

  // False if the stream has ended.
  bool Send(Clock::time_point due) {
    std::unique_lock lock(mutex_);
    if (ended_) return false;
    // A live camera keeps no backlog of its own either, when the connection cannot keep up.
    if (options_.workload->newest_wins && written_ < accepted_ && !unanswered_.empty()) {
      const Clock::time_point stale = std::exchange(unanswered_.back().due, due);
      lock.unlock();
      options_.done(stale, {.status = absl::AbortedError(""), .dropped = true});
      return true;
    }
    unanswered_.push_back({std::to_string(accepted_++), due});
    WriteNext();
    return true;
  }

  void CheckTimeout(Clock::time_point now) {
    const std::scoped_lock lock(mutex_);
    if (unanswered_.empty() ||
        absl::FromChrono(now - unanswered_.front().due) < options_.connection->timeout) {
      return;
    }
    failure_.Update(absl::DeadlineExceededError("a frame of the stream timed out"));
    context_.TryCancel();
  }

  void Close() {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
    WriteNext();
  }

 private:
  struct Frame {
    std::string id;
    Clock::time_point due;
  };

  void WriteNext() {
    if (writing_ || ended_ || (written_ == accepted_ && !closing_)) return;
    writing_ = true;
    if (written_ == accepted_) {
      StartWritesDone();
      return;
    }
    const client::Slices slices = options_.workload->OnStream(options_.first_request, written_++,
                                                              std::exchange(send_whole_, false));
    request_ = grpc::ByteBuffer(slices.data(), slices.size());
    StartWrite(&request_);
  }

  void OnWriteDone(bool ok) override {
    if (!ok) return;  // The read fails too.
    const std::scoped_lock lock(mutex_);
    writing_ = false;
    WriteNext();
  }

  void OnReadDone(bool ok) override {
    std::unique_lock lock(mutex_);
    if (!ok) {
      ended_ = true;
      lock.unlock();
      RemoveHold();
      return;
    }
    std::optional<Clock::time_point> due;
    Outcome outcome;
    if (!unanswered_.empty()) {
      const Reply reply = options_.workload->read_reply(reply_, true);
      // Some servers answer out of order, and some leave the id out of a failure.
      auto frame = std::ranges::find(unanswered_, reply.id, &Frame::id);
      const std::optional<Video>& video = options_.workload->video;
      if (frame == unanswered_.end() || video) frame = unanswered_.begin();
      // B-frames make any decoder wait for later packets. That delay is the camera's, so latency
      // counts from the packet that lets the picture out. Only the stream's end frees the last few.
      const size_t held = video ? video->reorder_depth : 0;
      due = frame[static_cast<ptrdiff_t>(std::min(held, unanswered_.size() - 1))].due;
      outcome = reply.outcome;
      outcome.uncounted |= closing_ && held >= unanswered_.size();
      // A full server may not have kept the operations.
      if (absl::IsResourceExhausted(outcome.status)) send_whole_ = true;
      unanswered_.erase(frame);
    }
    lock.unlock();
    if (due) options_.done(*due, outcome);
    StartRead(&reply_);
  }

  void OnDone(const grpc::Status& status) override {
    const std::shared_ptr<Stream> self = std::move(self_);
    std::unique_lock lock(mutex_);
    const std::deque<Frame> lost = std::exchange(unanswered_, {});
    failure_.Update(client::ToStatus(status));
    failure_.Update(absl::UnavailableError("the server ended the stream"));
    const Outcome outcome{failure_};
    lock.unlock();
    for (const Frame& frame : lost) options_.done(frame.due, outcome);
  }

  const Sender::Options options_;
  std::shared_ptr<Stream> self_;
  grpc::ClientContext context_;
  grpc::ByteBuffer reply_;

  std::mutex mutex_;
  grpc::ByteBuffer request_;
  std::deque<Frame> unanswered_;  // Those not yet written too.
  size_t accepted_ = 0;
  size_t written_ = 0;
  bool send_whole_ = true;
  bool writing_ = false;
  bool closing_ = false;
  bool ended_ = false;
  absl::Status failure_;
};

class StreamingSender final : public Sender {
 public:
  explicit StreamingSender(Options options) : options_(std::move(options)) {}
  ~StreamingSender() override { Flush(); }

  void Flush() override {
    const std::scoped_lock lock(mutex_);
    if (stream_) stream_->Close();
  }

  void Send(Clock::time_point due) override {
    const std::scoped_lock lock(mutex_);
    if (!stream_ || !stream_->Send(due)) stream_ = Stream::Open(options_, due);
  }

  void CheckTimeout(Clock::time_point now) override {
    const std::scoped_lock lock(mutex_);
    if (stream_) stream_->CheckTimeout(now);
  }

 private:
  const Options options_;
  std::mutex mutex_;
  std::shared_ptr<Stream> stream_;
};

}  // namespace

std::unique_ptr<Sender> Sender::Unary(Options options) {
  return std::make_unique<UnarySender>(std::move(options));
}

std::unique_ptr<Sender> Sender::Streaming(Options options) {
  return std::make_unique<StreamingSender>(std::move(options));
}

}  // namespace convlane::load
