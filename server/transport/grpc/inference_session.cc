// GRPCInferenceService.ModelInfer and ModelStreamInfer.
#include <memory>
#include <string>
#include <utility>
#include <variant>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "proto/inference.pb.h"
#include "server/core/inference.h"
#include "server/streams/directions.h"
#include "server/streams/inference_stream.h"
#include "server/transport/grpc/infer_request.h"
#include "server/transport/grpc/session.h"
#include "server/transport/grpc/wire.h"
#include "text/quoted.h"

namespace convlane::rpc {
namespace {

using inference::ModelInferRequest;
using inference::ModelInferResponse;
using inference::ModelStreamInferResponse;

constexpr int kRawInputs = ModelInferRequest::kRawInputContentsFieldNumber;
constexpr int kId = ModelInferRequest::kIdFieldNumber;
constexpr int kInputs = ModelInferRequest::kInputsFieldNumber;
constexpr int kContents = ModelInferRequest::InferInputTensor::kContentsFieldNumber;
constexpr size_t kMaxTypedBytes = size_t{32} << 20;

// Of a request with typed contents, which are parsed and then packed again.
absl::StatusOr<int64_t> BytesToParse(const absl::Cord& request) {
  if (request.size() > kMaxTypedBytes) {
    return absl::ResourceExhaustedError(absl::StrCat("outside raw_input_contents the request has ",
                                                     request.size(), " bytes; the limit is ",
                                                     kMaxTypedBytes, ": send large tensors raw"));
  }
  HeaderBudget budget;
  RETURN_IF_ERROR(budget.SpendOutside(request, {{kInputs}, {kContents}, {1, 2, 3, 4, 5, 6, 7, 8}}));
  auto bytes = static_cast<int64_t>(request.size());
  // These hold integers, where one byte may stand for eight.
  for (const int number : {2, 3, 4, 5}) bytes += 7 * budget.data_bytes(number);
  return 2 * bytes;
}

void Set(inference::InferParameter& to, bool value) { to.set_bool_param(value); }
void Set(inference::InferParameter& to, int64_t value) { to.set_int64_param(value); }
void Set(inference::InferParameter& to, double value) { to.set_double_param(value); }
void Set(inference::InferParameter& to, const std::string& value) { to.set_string_param(value); }

ModelInferResponse NewResponse(const core::Inference& inference, const std::string& id) {
  ModelInferResponse response;
  response.set_id(id);
  if (const models::Model* model = inference.model()) {
    response.set_model_name(model->name());
    response.set_model_version(absl::StrCat(model->version()));
  }
  if (inference.call().streaming) {
    Set((*response.mutable_parameters())["triton_final_response"], true);
  }
  return response;
}

absl::Cord Encode(ModelInferResponse response, core::InferReply reply, bool streaming) {
  for (const auto& [name, parameter] : reply.parameters) {
    auto& field = (*response.mutable_parameters())[name];
    std::visit([&](const auto& value) { Set(field, value); }, parameter);
  }
  for (const models::WireTensor& tensor : reply.outputs) {
    auto& output = *response.add_outputs();
    output.set_name(tensor.name);
    output.set_datatype(tensor.datatype);
    output.mutable_shape()->Assign(tensor.shape.begin(), tensor.shape.end());
  }

  absl::Cord message = response.SerializeAsCord();
  for (models::WireTensor& tensor : reply.outputs) {
    AppendField(message, ModelInferResponse::kRawOutputContentsFieldNumber, std::move(tensor.data));
  }
  if (!streaming) return message;
  absl::Cord wrapped;
  AppendField(wrapped, ModelStreamInferResponse::kInferResponseFieldNumber, std::move(message));
  return wrapped;
}

// For a stream.
absl::Cord EncodeFailure(ModelInferResponse inner, const absl::Status& status) {
  auto& parameters = *inner.mutable_parameters();
  Set(parameters["status_code"], int64_t{status.raw_code()});
  if (absl::IsAborted(status)) Set(parameters["dropped"], true);
  ModelStreamInferResponse response;
  response.set_error_message(Sendable(status.message()));
  *response.mutable_infer_response() = std::move(inner);
  return response.SerializeAsCord();
}

Reply Conclude(core::Inference& inference, const std::string& id,
               absl::StatusOr<core::InferReply> outcome) {
  const bool streaming = inference.call().streaming;
  Reply reply{.status = outcome.status()};
  if (outcome.ok()) {
    reply.message = Encode(NewResponse(inference, id), *std::move(outcome), streaming);
  } else if (streaming) {
    reply.message = EncodeFailure(NewResponse(inference, id), reply.status);
  }
  reply.ticket = inference.Close(reply.status, static_cast<int64_t>(reply.message.size()));
  return reply;
}

class InferenceSession : public Session {
 public:
  InferenceSession(const shm::Regions& regions, core::Service& service,
                   std::shared_ptr<const core::Call> call)
      : regions_(regions), service_(service), call_(std::move(call)) {
    if (call_->streaming) stream_ = std::make_shared<streams::InferenceStream>(service_, call_);
  }

  void Handle(const absl::Cord& bytes, Respond respond) override {
    const auto inference = std::make_shared<core::Inference>(service_, call_, bytes.size());
    std::string id;
    shm::SharedTensors shared(regions_, service_.admission(), *call_);
    absl::StatusOr<models::Request> request = Decode(bytes, *inference, shared, id);
    auto answer = [inference, id = std::move(id), shared = std::move(shared),
                   respond = std::move(respond)](absl::StatusOr<core::InferReply> outcome,
                                                 std::optional<uint64_t> place = {}) mutable {
      Reply reply = Conclude(*inference, id, shared.Deliver(std::move(outcome)));
      reply.place = place;
      respond(std::move(reply));
    };
    if (stream_ != nullptr) return stream_->Take(inference, std::move(request), std::move(answer));
    const absl::Status allowed =
        request.ok() ? streams::RefuseDirections(*inference->model(), *request) : request.status();
    if (!allowed.ok()) return answer(allowed);
    inference->Run(*std::move(request), std::move(answer));
  }

  void Finish(const absl::Status& status) override {
    if (stream_ != nullptr) stream_->Finish(status);
  }

 private:
  // Sets `id` as early as it can: a refusal on a stream must say whose it is.
  absl::StatusOr<models::Request> Decode(const absl::Cord& bytes, core::Inference& inference,
                                         shm::SharedTensors& shared, std::string& id) {
    ASSIGN_OR_RETURN(SplitMessage split, Split(bytes, {kRawInputs}));
    core::Admission::Ticket parsing(service_.admission(), call_->account);
    if (split.rest.size() > kMaxHeaderBytes) {
      ASSIGN_OR_RETURN(SplitMessage named, Split(split.rest, {kId}));
      for (const absl::Cord& given : named.lifted[kId]) {
        id = Sendable(std::string(given.Subcord(0, kMaxHeaderBytes)));
      }
      ASSIGN_OR_RETURN(const int64_t parsed_bytes, BytesToParse(split.rest));
      RETURN_IF_ERROR(parsing.Reserve(parsed_bytes));
    }
    ModelInferRequest message;
    if (!message.ParseFromString(split.rest)) {
      return absl::InvalidArgumentError("the request is not a valid ModelInferRequest");
    }
    id = message.id();
    RETURN_IF_ERROR(inference.FindModel(message.model_name(), message.model_version()));
    return ReadInferRequest(message, std::move(split.lifted[kRawInputs]), shared);
  }

  const shm::Regions& regions_;
  core::Service& service_;
  std::shared_ptr<const core::Call> call_;
  std::shared_ptr<streams::InferenceStream> stream_;  // Null for a unary call.
};

}  // namespace

std::unique_ptr<Session> NewInferenceSession(const shm::Regions& regions, core::Service& service,
                                             std::shared_ptr<const core::Call> call) {
  return std::make_unique<InferenceSession>(regions, service, std::move(call));
}

}  // namespace convlane::rpc
