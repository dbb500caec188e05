// GRPCInferenceService.ModelInfer and ModelStreamInfer.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "proto/inference.pb.h"
#include "server/models/parameters.h"
#include "server/rpc/exchange.h"
#include "server/rpc/infer_request.h"
#include "server/rpc/session.h"
#include "server/rpc/wire.h"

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
constexpr double kLongestTimeoutMicros = 0x1p40;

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

class InferExchange : public Exchange {
 public:
  using Exchange::Exchange;

 private:
  absl::StatusOr<Wishes> Parse(const absl::Cord& bytes) override {
    ASSIGN_OR_RETURN(SplitMessage split, Split(bytes, {kRawInputs}));
    schedule::Admission::Ticket parsing(runtime().admission(), call().account);
    if (split.rest.size() > kMaxHeaderBytes) {
      // A refusal on a stream must say whose it is.
      ASSIGN_OR_RETURN(SplitMessage named, Split(split.rest, {kId}));
      for (const absl::Cord& id : named.lifted[kId])
        id_ = Sendable(std::string(id.Subcord(0, kMaxHeaderBytes)));
      ASSIGN_OR_RETURN(const int64_t parsed_bytes, BytesToParse(split.rest));
      RETURN_IF_ERROR(parsing.Reserve(parsed_bytes));
    }
    ModelInferRequest message;
    if (!message.ParseFromString(split.rest)) {
      return absl::InvalidArgumentError("the request is not a valid ModelInferRequest");
    }
    id_ = message.id();
    ASSIGN_OR_RETURN(model_,
                     runtime().repository().Find(message.model_name(), message.model_version()));
    ASSIGN_OR_RETURN(request_, ReadInferRequest(message, std::move(split.lifted[kRawInputs])));
    return ReadWishes(request_.parameters);
  }

  // The model refuses parameters that neither it nor this takes.
  absl::StatusOr<Wishes> ReadWishes(const models::Parameters& given) {
    models::ParameterReader parameters(given);
    Wishes wishes;
    ASSIGN_OR_RETURN(wants_timing_, parameters.Flag("timing"));
    ASSIGN_OR_RETURN(wishes.newest_wins, parameters.Flag("newest_wins"));
    ASSIGN_OR_RETURN(const double timeout_us, parameters.Number("timeout", 0, INFINITY, 0));
    if (timeout_us > 0) {
      wishes.deadline = arrival() + std::chrono::microseconds(
                                        std::llround(std::min(timeout_us, kLongestTimeoutMicros)));
    }
    wishes.backend = parameters.Text("backend").value_or("");
    return wishes;
  }

  // The model has a back end of its own, and reads the request's wish itself.
  absl::StatusOr<PlacedJob> MakeJob(const Backend& /*wished*/) override {
    ASSIGN_OR_RETURN(job_, model_->NewJob(std::move(request_)));
    RETURN_IF_ERROR(Reserve(job_->extra_bytes()));
    return PlacedJob{job_.get(), &job_->backend()};
  }

  ModelInferResponse NewResponse() const {
    ModelInferResponse response;
    response.set_id(id_);
    if (model_ != nullptr) {
      response.set_model_name(model_->name());
      response.set_model_version(absl::StrCat(model_->version()));
    }
    if (call().streaming) {
      (*response.mutable_parameters())["triton_final_response"].set_bool_param(true);
    }
    return response;
  }

  absl::StatusOr<absl::Cord> EncodeResult(double total_us) override {
    ASSIGN_OR_RETURN(std::vector<models::WireTensor> outputs, job_->TakeOutputs());
    ModelInferResponse response = NewResponse();
    auto& parameters = *response.mutable_parameters();
    parameters["backend"].set_string_param(backend().name());
    if (wants_timing_) {
      // Whole numbers, since KServe's clients know no others.
      const schedule::Timing& timing = job_->timing;
      for (const auto& [name, micros] : {std::pair{"total_us", total_us},
                                         {"queue_us", timing.queue_us},
                                         {"prepare_us", timing.prepare_us},
                                         {"decode_us", timing.decode_us},
                                         {"upload_us", timing.upload_us},
                                         {"compute_us", timing.compute_us},
                                         {"download_us", timing.download_us}}) {
        parameters[name].set_int64_param(std::llround(micros));
      }
    }
    for (const models::WireTensor& tensor : outputs) {
      auto& output = *response.add_outputs();
      output.set_name(tensor.name);
      output.set_datatype(tensor.datatype);
      output.mutable_shape()->Assign(tensor.shape.begin(), tensor.shape.end());
    }

    absl::Cord message = response.SerializeAsCord();
    for (models::WireTensor& tensor : outputs) {
      AppendField(message, ModelInferResponse::kRawOutputContentsFieldNumber,
                  std::move(tensor.data));
    }
    if (!call().streaming) return message;
    absl::Cord wrapped;
    AppendField(wrapped, ModelStreamInferResponse::kInferResponseFieldNumber, std::move(message));
    return wrapped;
  }

  absl::Cord EncodeFailure(const absl::Status& status) const override {
    ModelStreamInferResponse response;
    response.set_error_message(status.message());
    *response.mutable_infer_response() = NewResponse();
    auto& parameters = *response.mutable_infer_response()->mutable_parameters();
    parameters["status_code"].set_int64_param(status.raw_code());
    if (absl::IsAborted(status)) parameters["dropped"].set_bool_param(true);
    return response.SerializeAsCord();
  }

  metrics::Labels labels() const override {
    if (model_ == nullptr) return {.operation = "infer"};
    return {
        .operation = "infer", .model = model_->name(), .version = absl::StrCat(model_->version())};
  }

  std::string id_;
  bool wants_timing_ = false;
  models::ModelHandle model_;
  models::Request request_;
  std::unique_ptr<models::InferJob> job_;
};

class InferenceSession : public Session {
 public:
  InferenceSession(Runtime& runtime, std::shared_ptr<const Call> call)
      : runtime_(runtime), call_(std::move(call)) {}

  void Handle(const absl::Cord& request, Respond respond) override {
    Exchange::Start(std::make_unique<InferExchange>(runtime_, call_), request, std::move(respond));
  }

 private:
  Runtime& runtime_;
  std::shared_ptr<const Call> call_;
};

}  // namespace

std::unique_ptr<Session> NewInferenceSession(Runtime& runtime, std::shared_ptr<const Call> call) {
  return std::make_unique<InferenceSession>(runtime, std::move(call));
}

}  // namespace convlane::rpc
