// Operations.Run and Operations.RunStream.
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "proto/operations.pb.h"
#include "server/operations/executor.h"
#include "server/operations/fields.h"
#include "server/rpc/exchange.h"
#include "server/rpc/session.h"
#include "server/rpc/wire.h"

namespace convlane::rpc {
namespace {

constexpr int kInput = v1::RunRequest::kInputFieldNumber;
constexpr int kOperations = v1::RunRequest::kOperationsFieldNumber;
constexpr int kData = v1::Tensor::kDataFieldNumber;
constexpr size_t kMaxHeaderBytes = size_t{64} << 10;

template <class Message>
absl::Status Merge(const absl::Cord& bytes, Message& message) {
  if (bytes.size() > kMaxHeaderBytes) {
    return operations::Invalid("besides its data and operations, the request has ", bytes.size(),
                               " bytes; the limit is ", kMaxHeaderBytes);
  }
  if (message.MergeFromString(bytes)) return absl::OkStatus();
  return operations::Invalid("the request is not a valid RunRequest");
}

absl::Status ReadRequest(const absl::Cord& bytes, operations::Request& request) {
  ASSIGN_OR_RETURN(SplitMessage split, Split(bytes, {kInput, kOperations}));
  RETURN_IF_ERROR(Merge(split.rest, request.header));
  request.operations = std::move(split.lifted[kOperations]);
  // As protobuf would: a message that comes twice is merged, and the last bytes count.
  for (const absl::Cord& part : split.lifted[kInput]) {
    ASSIGN_OR_RETURN(SplitMessage input, Split(part, {kData}));
    RETURN_IF_ERROR(Merge(input.rest, *request.header.mutable_input()));
    if (!input.lifted.empty()) request.data = std::move(input.lifted[kData].back());
    if (request.header.input().shape_size() > kMaxRank) {
      return operations::Invalid("input.shape has ", request.header.input().shape_size(),
                                 " axes; the limit is ", kMaxRank);
    }
  }
  return absl::OkStatus();
}

absl::Cord Encode(const Tensor& tensor) {
  v1::Tensor header;
  header.set_dtype(operations::ToWire(tensor.dtype()));
  header.mutable_shape()->Assign(tensor.shape().begin(), tensor.shape().end());
  absl::Cord message = header.SerializeAsCord();
  const std::string_view data(reinterpret_cast<const char*>(tensor.bytes().data()),
                              tensor.bytes().size());
  AppendField(message, kData, absl::MakeCordFromExternal(data, [tensor] {}));
  return message;
}

class OperationsExchange : public Exchange {
 public:
  // `latest_operations` is the session's, and is used only while parsing.
  OperationsExchange(Runtime& runtime, std::shared_ptr<const Call> call,
                     std::vector<absl::Cord>& latest_operations)
      : Exchange(runtime, std::move(call)), latest_operations_(latest_operations) {}

 private:
  absl::StatusOr<Wishes> Parse(const absl::Cord& bytes) override {
    const absl::Status read = ReadRequest(bytes, request_);
    id_ = request_.header.id();
    if (request_.operations.empty()) {
      request_.operations = latest_operations_;
    } else if (call().streaming) {
      // Copies, since the request's pieces keep whole network buffers alive. They are kept even if
      // this frame is refused: the next must not run the list before it.
      latest_operations_ = request_.operations;
      for (absl::Cord& operation : latest_operations_) operation = std::string(operation);
    }
    RETURN_IF_ERROR(read);
    return Wishes{.backend = request_.header.backend(),
                  .newest_wins = request_.header.newest_wins()};
  }

  absl::StatusOr<PlacedJob> MakeJob(const Backend& wished) override {
    ASSIGN_OR_RETURN(job_, operations::Job::Make(runtime().executor(), std::move(request_), wished,
                                                 [this](int64_t bytes) { return Reserve(bytes); }));
    return PlacedJob{job_.get(), &wished};
  }

  absl::StatusOr<absl::Cord> EncodeResult(double total_us) override {
    v1::RunResponse response;
    response.set_id(id_);
    response.set_backend(backend().name());
    v1::Timing& timing = *response.mutable_timing();
    timing.set_total_us(total_us);
    timing.set_queue_us(job_->timing.queue_us);
    timing.set_prepare_us(job_->timing.prepare_us);
    timing.set_upload_us(job_->timing.upload_us);
    timing.set_compute_us(job_->timing.compute_us);
    timing.set_download_us(job_->timing.download_us);
    for (const engine::TaskSummary& task : job_->steps()) {
      v1::Step& step = *response.add_steps();
      step.set_operation(task.description);
      step.set_provider(task.provider);
      step.set_kernel(task.kernel);
    }

    absl::Cord message = response.SerializeAsCord();
    AppendField(message, v1::RunResponse::kOutputFieldNumber, Encode(job_->output()));
    if (!call().streaming) return message;
    absl::Cord wrapped;
    AppendField(wrapped, v1::RunStreamResponse::kResponseFieldNumber, std::move(message));
    return wrapped;
  }

  absl::Cord EncodeFailure(const absl::Status& status) const override {
    v1::RunStreamResponse response;
    response.mutable_response()->set_id(id_);
    response.set_code(status.raw_code());
    response.set_error_message(status.message());
    response.set_dropped(absl::IsAborted(status));
    return response.SerializeAsCord();
  }

  metrics::Labels labels() const override {
    return job_ != nullptr ? metrics::Labels{.operation = job_->label()} : metrics::Labels{};
  }

  std::vector<absl::Cord>& latest_operations_;
  operations::Request request_;
  std::string id_;
  std::unique_ptr<operations::Job> job_;
};

class OperationsSession : public Session {
 public:
  OperationsSession(Runtime& runtime, std::shared_ptr<const Call> call)
      : runtime_(runtime), call_(std::move(call)) {}

  void Handle(const absl::Cord& request, Respond respond) override {
    Exchange::Start(std::make_unique<OperationsExchange>(runtime_, call_, latest_operations_),
                    request, std::move(respond));
  }

 private:
  Runtime& runtime_;
  std::shared_ptr<const Call> call_;
  std::vector<absl::Cord> latest_operations_;
};

}  // namespace

std::unique_ptr<Session> NewOperationsSession(Runtime& runtime, std::shared_ptr<const Call> call) {
  return std::make_unique<OperationsSession>(runtime, std::move(call));
}

}  // namespace convlane::rpc
