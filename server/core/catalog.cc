#include "server/core/catalog.h"

#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "text/quoted.h"

namespace convlane::core {
namespace {

using models::TensorSpec;

// The protocol's name for a model in ONNX's format.
constexpr std::string_view kPlatform = "onnx_onnxv1";

void Describe(const TensorSpec& spec, inference::ModelMetadataResponse::TensorMetadata& tensor) {
  tensor.set_name(spec.name);
  tensor.set_datatype(spec.datatype);
  tensor.mutable_shape()->Assign(spec.shape.begin(), spec.shape.end());
}

template <class InputOrOutput>
void Configure(const TensorSpec& spec, bool batched, InputOrOutput& tensor) {
  inference::DataType type{};
  // Only BYTES has another name here.
  if (!inference::DataType_Parse("TYPE_" + spec.datatype, &type)) type = inference::TYPE_STRING;
  tensor.set_name(spec.name);
  tensor.set_data_type(type);
  tensor.mutable_dims()->Assign(spec.shape.begin() + (batched && !spec.shape.empty()),
                                spec.shape.end());
}

inference::ModelInput::Format ToWire(TensorSpec::Format format) {
  if (format == TensorSpec::Format::kNhwc) return inference::ModelInput::FORMAT_NHWC;
  if (format == TensorSpec::Format::kNchw) return inference::ModelInput::FORMAT_NCHW;
  return inference::ModelInput::FORMAT_NONE;
}

void Report(const metrics::ModelTotals& totals, inference::ModelStatistics& statistics) {
  const auto set = [](inference::StatisticDuration* duration, int64_t count, double micros) {
    duration->set_count(count);
    duration->set_ns(static_cast<uint64_t>(micros * 1000));
  };
  statistics.set_last_inference(totals.last_unix_ms);
  statistics.set_inference_count(totals.items);
  statistics.set_execution_count(totals.batches);
  inference::InferStatistics& stages = *statistics.mutable_inference_stats();
  set(stages.mutable_success(), totals.successes, totals.success_us);
  set(stages.mutable_fail(), totals.failures, totals.failure_us);
  set(stages.mutable_queue(), totals.successes, totals.queue_us);
  set(stages.mutable_compute_input(), totals.successes, totals.input_us);
  set(stages.mutable_compute_infer(), totals.successes, totals.compute_us);
  set(stages.mutable_compute_output(), totals.successes, totals.output_us);
  set(stages.mutable_cache_hit(), 0, 0);
  set(stages.mutable_cache_miss(), 0, 0);
}

template <class LoadOrUnload>
const std::string& NameIn(const LoadOrUnload& request) {
  return request.model_name().empty() ? request.repository_name() : request.model_name();
}

}  // namespace

absl::Status Catalog::Answer(const inference::ServerLiveRequest&,
                             inference::ServerLiveResponse& response) {
  response.set_live(true);
  return absl::OkStatus();
}

absl::Status Catalog::Answer(const inference::ServerReadyRequest&,
                             inference::ServerReadyResponse& response) {
  response.set_ready(readiness_.is_ready());
  return absl::OkStatus();
}

absl::Status Catalog::Answer(const inference::ServerMetadataRequest&,
                             inference::ServerMetadataResponse& response) {
  response.set_name("convlane");
  response.set_version(CONVLANE_VERSION);
  for (const char* extension : {"binary_tensor_data", "classification", "model_repository",
                                "model_configuration", "parameters", "statistics"}) {
    response.add_extensions(extension);
  }
  if (shared_memory_) response.add_extensions("system_shared_memory");
  return absl::OkStatus();
}

absl::Status Catalog::Answer(const inference::ModelReadyRequest& request,
                             inference::ModelReadyResponse& response) {
  response.set_ready(!readiness_.is_stopping() &&
                     repository_.Describe(request.name(), request.version()).ok());
  return absl::OkStatus();
}

absl::Status Catalog::Answer(const inference::ModelMetadataRequest& request,
                             inference::ModelMetadataResponse& response) {
  ASSIGN_OR_RETURN(const auto found, repository_.Describe(request.name(), request.version()));
  response.set_name(found.model->name());
  response.set_platform(kPlatform);
  for (const int64_t version : found.versions) response.add_versions(absl::StrCat(version));
  for (const TensorSpec& spec : found.signature->inputs) Describe(spec, *response.add_inputs());
  for (const TensorSpec& spec : found.signature->outputs) Describe(spec, *response.add_outputs());
  return absl::OkStatus();
}

absl::Status Catalog::Answer(const inference::ModelConfigRequest& request,
                             inference::ModelConfigResponse& response) {
  ASSIGN_OR_RETURN(const auto found, repository_.Describe(request.name(), request.version()));
  const models::Signature& signature = *found.signature;
  const bool batched = signature.max_batch_size > 0;

  inference::ModelConfig& config = *response.mutable_config();
  config.set_name(found.model->name());
  config.set_platform(kPlatform);
  config.set_backend("convlane");
  config.set_max_batch_size(signature.max_batch_size);
  if (batched) config.mutable_dynamic_batching();
  for (const TensorSpec& spec : signature.inputs) {
    inference::ModelInput& input = *config.add_input();
    Configure(spec, batched, input);
    input.set_format(ToWire(spec.format));
    input.set_optional(spec.is_optional);
  }
  for (const TensorSpec& spec : signature.outputs) {
    inference::ModelOutput& output = *config.add_output();
    Configure(spec, batched, output);
    output.set_label_filename(spec.label_filename);
  }
  for (const auto& [key, value] : signature.parameters) {
    (*config.mutable_parameters())[key].set_string_value(value);
  }
  return absl::OkStatus();
}

absl::Status Catalog::Answer(const inference::ModelStatisticsRequest& request,
                             inference::ModelStatisticsResponse& response) {
  models::ModelHandle only;
  if (!request.name().empty()) {
    ASSIGN_OR_RETURN(const auto found, repository_.Describe(request.name(), request.version()));
    only = found.model;
  }
  for (const models::Repository::Entry& entry : repository_.Index()) {
    if (!entry.ready || (only != nullptr && entry.name != only->name())) continue;
    if (only != nullptr && !request.version().empty() && entry.version != only->version()) continue;
    inference::ModelStatistics& statistics = *response.add_model_stats();
    statistics.set_name(entry.name);
    statistics.set_version(absl::StrCat(entry.version));
    Report(metrics_.TotalsOf(entry.name, statistics.version()), statistics);
  }
  return absl::OkStatus();
}

absl::Status Catalog::Answer(const inference::RepositoryIndexRequest& request,
                             inference::RepositoryIndexResponse& response) {
  for (const models::Repository::Entry& entry : repository_.Index()) {
    if (request.ready() && !entry.ready) continue;
    auto& model = *response.add_models();
    model.set_name(Sendable(entry.name));
    model.set_version(absl::StrCat(entry.version));
    model.set_state(entry.ready ? "READY" : "UNAVAILABLE");
    model.set_reason(Sendable(entry.reason));
  }
  return absl::OkStatus();
}

absl::Status Catalog::Answer(const inference::RepositoryModelLoadRequest& request,
                             inference::RepositoryModelLoadResponse& response) {
  RETURN_IF_ERROR(CheckModelControl());
  if (!request.parameters().empty()) {
    return absl::UnimplementedError(
        absl::StrCat("the load parameter '", request.parameters().begin()->first,
                     "' is not supported: models and their settings come from the folder"));
  }
  RETURN_IF_ERROR(repository_.Load(NameIn(request)));
  response.set_model_name(NameIn(request));
  response.set_is_loaded(true);
  return absl::OkStatus();
}

absl::Status Catalog::Answer(const inference::RepositoryModelUnloadRequest& request,
                             inference::RepositoryModelUnloadResponse& response) {
  RETURN_IF_ERROR(CheckModelControl());
  RETURN_IF_ERROR(repository_.Unload(NameIn(request)));
  response.set_model_name(NameIn(request));
  response.set_is_unloaded(true);
  return absl::OkStatus();
}

absl::Status Catalog::CheckModelControl() const {
  if (model_control_) return absl::OkStatus();
  return absl::UnavailableError("loading and unloading are off; --model-control turns them on");
}

}  // namespace convlane::core
