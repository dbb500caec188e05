// Operations.Run and Operations.RunStream.
#include <memory>
#include <optional>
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

// The way from an Operation to its tensors.
static_assert(v1::Operation::kConvolveFieldNumber == 1 && v1::Operation::kFilterFieldNumber == 2);
static_assert(v1::Convolve::kWeightsFieldNumber == 1 && v1::Convolve::kBiasFieldNumber == 2 &&
              v1::Filter::kTapsFieldNumber == 1);

absl::Status ReadRequest(const absl::Cord& bytes, operations::Request& request) {
  HeaderBudget budget;
  const auto merge = [&](const absl::Cord& part, auto& message) -> absl::Status {
    RETURN_IF_ERROR(budget.Spend(part.size()));
    if (message.MergeFromString(part)) return absl::OkStatus();
    return Invalid("the request is not a valid RunRequest");
  };
  ASSIGN_OR_RETURN(SplitMessage split, Split(bytes, {kInput, kOperations}));
  request.operations = std::move(split.lifted[kOperations]);
  RETURN_IF_ERROR(merge(split.rest, request.header));
  for (const absl::Cord& operation : request.operations) {
    RETURN_IF_ERROR(budget.SpendOutside(operation, {{1, 2}, {1, 2}, {kData}}));
  }
  // As protobuf would: a message that comes twice is merged, and the last bytes count.
  for (const absl::Cord& part : split.lifted[kInput]) {
    ASSIGN_OR_RETURN(SplitMessage input, Split(part, {kData}));
    RETURN_IF_ERROR(merge(input.rest, *request.header.mutable_input()));
    if (!input.lifted.empty()) request.data = std::move(input.lifted[kData].back());
  }
  return absl::OkStatus();
}

// A stream's latest list of operations. Its bytes count as admitted for as long as it is kept.
struct KeptOperations {
  std::vector<absl::Cord> list;
  std::optional<schedule::Admission::Ticket> ticket;
  bool refused = false;  // There was no room for the latest list.
};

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
  // `kept` is the session's, and is used only while parsing.
  OperationsExchange(Runtime& runtime, std::shared_ptr<const Call> call, KeptOperations& kept)
      : Exchange(runtime, std::move(call)), kept_(kept) {}

 private:
  absl::StatusOr<Wishes> Parse(const absl::Cord& bytes) override {
    const absl::Status read = ReadRequest(bytes, request_);
    // A failed parse may leave an id that is not UTF-8, and no client could read its echo.
    id_ = read.ok() ? request_.header.id() : Sendable(request_.header.id());
    // Even if this request is refused, the next must not run the list before it.
    const bool has_own_list = !request_.operations.empty();
    if (has_own_list || !read.ok()) {
      kept_.list.clear();
      kept_.ticket.reset();
      kept_.refused = false;
    }
    RETURN_IF_ERROR(read);
    if (kept_.refused) {
      return absl::ResourceExhaustedError(
          "--max-admitted left no room for this stream's operations; send them again");
    }
    if (!has_own_list) {
      runtime().executor().ShareWithRecent(kept_.list);
      request_.operations = kept_.list;
    } else if (call().streaming) {
      RETURN_IF_ERROR(KeepOperations());
    }
    return Wishes{.backend = request_.header.backend(),
                  .newest_wins = request_.header.newest_wins()};
  }

  absl::Status KeepOperations() {
    int64_t bytes = 0;
    for (const absl::Cord& operation : request_.operations) bytes += operation.size();
    absl::Status room = kept_.ticket.emplace(runtime().admission(), call().account).Reserve(bytes);
    // A short list costs no more than the stream itself, so even a full server keeps it.
    kept_.refused = !room.ok() && std::cmp_greater(bytes, kMaxHeaderBytes);
    if (kept_.refused) return room;
    // Copies, since the request's pieces keep whole network buffers alive.
    for (const absl::Cord& operation : request_.operations) {
      kept_.list.emplace_back(std::string(operation));
    }
    return absl::OkStatus();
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

  KeptOperations& kept_;
  operations::Request request_;
  std::string id_;
  std::unique_ptr<operations::Job> job_;
};

class OperationsSession : public Session {
 public:
  OperationsSession(Runtime& runtime, std::shared_ptr<const Call> call)
      : runtime_(runtime), call_(std::move(call)) {}

  void Handle(const absl::Cord& request, Respond respond) override {
    Exchange::Start(std::make_unique<OperationsExchange>(runtime_, call_, kept_), request,
                    std::move(respond));
  }

 private:
  Runtime& runtime_;
  std::shared_ptr<const Call> call_;
  KeptOperations kept_;
};

}  // namespace

std::unique_ptr<Session> NewOperationsSession(Runtime& runtime, std::shared_ptr<const Call> call) {
  return std::make_unique<OperationsSession>(runtime, std::move(call));
}

}  // namespace convlane::rpc
