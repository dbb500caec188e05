#include "client/library/stream.h"

#include <grpcpp/generic/generic_stub_callback.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/library/replies.h"
#include "client/library/wire.h"
#include "proto/inference.pb.h"

namespace convlane::client {
namespace {

absl::StatusOr<StreamReply> Parse(grpc::ByteBuffer& buffer) {
  inference::ModelStreamInferResponse message;
  grpc::ProtoBufferReader reader(&buffer);
  if (!message.ParseFromZeroCopyStream(&reader)) {
    return absl::DataLossError(absl::StrCat("the reply is not a ", message.GetTypeName()));
  }
  inference::ModelInferResponse& response = *message.mutable_infer_response();
  const absl::Status status = StatusOf(message);
  return StreamReply{response.id(), status.ok() ? ReplyOf(response) : status};
}

class Reactor final : public InferStream,
                      private grpc::ClientBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer> {
 public:
  explicit Reactor(const Connection& connection) {
    AddToken(connection, context_);
    grpc::GenericStubCallback(OpenChannel(connection))
        .PrepareBidiStreamingCall(&context_, absl::StrCat(kInferenceService, "ModelStreamInfer"),
                                  {}, this);
    AddHold();  // For the reads and writes that start outside reactions, until `ended_`.
    StartRead(&received_);
    StartCall();
  }

  ~Reactor() override {
    context_.TryCancel();
    End();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return status_.has_value(); });
  }

  absl::Status Write(std::string_view id, const InferRequest& request) override {
    ASSIGN_OR_RETURN(Slices slices, Encode(request));
    slices.emplace_back(
        absl::StrCat(FieldPrefix(inference::ModelInferRequest::kIdFieldNumber, id.size()), id));
    const std::scoped_lock lock(mutex_);
    unwritten_.emplace_back(slices.data(), slices.size());
    WriteNext();
    return absl::OkStatus();
  }

  void CloseWrites() override {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
    WriteNext();
  }

  bool WaitToRead(absl::Duration timeout) override {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, absl::ToChronoNanoseconds(timeout),
                             [&] { return has_reply_ || status_; });
  }

  absl::StatusOr<std::optional<StreamReply>> Read() override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return has_reply_ || status_; });
    if (status_) {
      RETURN_IF_ERROR(*status_);
      return std::nullopt;
    }
    has_reply_ = false;
    lock.unlock();
    absl::StatusOr<StreamReply> reply = Parse(received_);
    StartRead(&received_);
    return reply;
  }

 private:
  void WriteNext() {
    if (writing_ || ended_ || (unwritten_.empty() && !closing_)) return;
    writing_ = true;
    unwritten_.empty() ? StartWritesDone() : StartWrite(&unwritten_.front());
  }

  void End() {
    std::unique_lock lock(mutex_);
    if (std::exchange(ended_, true)) return;
    lock.unlock();
    RemoveHold();
  }

  void OnWriteDone(bool ok) override {
    if (!ok) return;  // The read fails too.
    const std::scoped_lock lock(mutex_);
    unwritten_.pop_front();
    writing_ = false;
    WriteNext();
  }

  void OnReadDone(bool ok) override {
    if (!ok) {
      End();
      return;
    }
    const std::scoped_lock lock(mutex_);
    has_reply_ = true;
    changed_.notify_all();
  }

  void OnDone(const grpc::Status& status) override {
    const std::scoped_lock lock(mutex_);
    status_ = status.ok()
                  ? absl::OkStatus()
                  : absl::Status(ToStatus(status).code(),
                                 "the stream to the server ended: " + status.error_message());
    changed_.notify_all();
  }

  grpc::ClientContext context_;
  grpc::ByteBuffer received_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<grpc::ByteBuffer> unwritten_;
  bool writing_ = false;
  bool closing_ = false;
  bool has_reply_ = false;
  bool ended_ = false;
  std::optional<absl::Status> status_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<InferStream>> InferStream::Open(const Connection& connection) {
  RETURN_IF_ERROR(CheckToken(connection));
  return std::make_unique<Reactor>(connection);
}

}  // namespace convlane::client
