// Operations.Run and Operations.RunStream.
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "proto/data_types.h"
#include "server/core/operations_run.h"
#include "server/request/tensors.h"
#include "server/transport/grpc/session.h"
#include "server/transport/grpc/wire.h"
#include "text/quoted.h"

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

absl::Cord Encode(const Tensor& tensor) {
  v1::Tensor header;
  header.set_dtype(*v1::DataTypeOf(tensor.dtype()));
  header.mutable_shape()->Assign(tensor.shape().begin(), tensor.shape().end());
  absl::Cord message = header.SerializeAsCord();
  AppendField(message, kData, models::ToCord(tensor));
  return message;
}

absl::Cord Encode(const std::string& id, const core::RunReply& reply, bool streaming) {
  v1::RunResponse response;
  response.set_id(id);
  response.set_backend(reply.backend);
  v1::Timing& timing = *response.mutable_timing();
  timing.set_total_us(reply.total_us);
  timing.set_queue_us(reply.timing.queue_us);
  timing.set_prepare_us(reply.timing.prepare_us);
  timing.set_upload_us(reply.timing.upload_us);
  timing.set_compute_us(reply.timing.compute_us);
  timing.set_download_us(reply.timing.download_us);
  for (const engine::TaskSummary& task : reply.steps) {
    v1::Step& step = *response.add_steps();
    step.set_operation(task.description);
    step.set_provider(task.provider);
    step.set_kernel(task.kernel);
  }

  absl::Cord message = response.SerializeAsCord();
  AppendField(message, v1::RunResponse::kOutputFieldNumber, Encode(reply.output));
  if (!streaming) return message;
  absl::Cord wrapped;
  AppendField(wrapped, v1::RunStreamResponse::kResponseFieldNumber, std::move(message));
  return wrapped;
}

// For a stream.
absl::Cord EncodeFailure(const std::string& id, const absl::Status& status) {
  v1::RunStreamResponse response;
  response.mutable_response()->set_id(id);
  response.set_code(status.raw_code());
  response.set_error_message(Sendable(status.message()));
  response.set_dropped(absl::IsAborted(status));
  return response.SerializeAsCord();
}

Reply Conclude(core::OperationsRun& run, const std::string& id,
               const absl::StatusOr<core::RunReply>& outcome) {
  Reply reply{.status = outcome.status()};
  if (outcome.ok()) {
    reply.message = Encode(id, *outcome, run.call().streaming);
  } else if (run.call().streaming) {
    reply.message = EncodeFailure(id, reply.status);
  }
  reply.ticket = run.Close(reply.status, static_cast<int64_t>(reply.message.size()));
  return reply;
}

class OperationsSession : public Session {
 public:
  OperationsSession(core::Service& service, std::shared_ptr<const core::Call> call)
      : service_(service), call_(std::move(call)), latest_(service, call_) {}

  void Handle(const absl::Cord& bytes, Respond respond) override {
    const auto run = std::make_shared<core::OperationsRun>(service_, call_, bytes.size());
    operations::Request request;
    if (const absl::Status read = ReadRequest(bytes, request); !read.ok()) {
      latest_.Forget();
      // A failed parse may leave an id that is not UTF-8, and no client could read its echo.
      return respond(Conclude(*run, Sendable(request.header.id()), read));
    }
    std::string id = request.header.id();
    if (const absl::Status applied = latest_.Apply(request); !applied.ok()) {
      return respond(Conclude(*run, id, applied));
    }
    run->Run(std::move(request),
             [run, id = std::move(id), respond = std::move(respond)](const auto& outcome) mutable {
               respond(Conclude(*run, id, outcome));
             });
  }

 private:
  core::Service& service_;
  std::shared_ptr<const core::Call> call_;
  core::LatestOperations latest_;
};

}  // namespace

std::unique_ptr<Session> NewOperationsSession(core::Service& service,
                                              std::shared_ptr<const core::Call> call) {
  return std::make_unique<OperationsSession>(service, std::move(call));
}

}  // namespace convlane::rpc
