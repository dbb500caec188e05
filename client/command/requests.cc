#include "client/command/requests.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/files/files.h"
#include "client/video/url.h"

namespace convlane::command {
namespace {

using client::ModelInfo;
using client::NamedTensor;
using client::TensorInfo;

// "same_upper" gives AUTO_PAD_SAME_UPPER. main.cc admits only valid choices; "" gives the default.
template <class Enum>
Enum Choice(std::string_view prefix, std::string_view choice) {
  const auto* value = google::protobuf::GetEnumDescriptor<Enum>()->FindValueByName(
      absl::StrCat(prefix, absl::AsciiStrToUpper(choice)));
  return static_cast<Enum>(value == nullptr ? 0 : value->number());
}

void Assign(google::protobuf::RepeatedField<int64_t>* field, const std::vector<int64_t>& values) {
  field->Assign(values.begin(), values.end());
}

absl::StatusOr<v1::Tensor> ReadWeights(const std::string& path) {
  ASSIGN_OR_RETURN(const Tensor weights, ReadTensor(path));
  return client::ToMessage(IsFloat(weights.dtype()) ? weights
                                                    : Converted(weights, DType::kFloat32));
}

// A file, or rows such as "1,2,1;2,4,2;1,2,1" and a divisor such as "/16".
absl::StatusOr<v1::Tensor> ReadTaps(const std::string& text) {
  if (text.find_first_not_of("0123456789+-.eE,;/ ") != std::string::npos) return ReadWeights(text);
  absl::Status malformed = absl::InvalidArgumentError(absl::StrCat(
      "--taps is \"", text, "\"; expected a .npy file, or equal rows like 1,2,1;2,4,2;1,2,1/16"));
  const std::vector<std::string_view> fraction = absl::StrSplit(text, absl::MaxSplits('/', 1));
  float divisor = 1;
  if (fraction.size() == 2 && !absl::SimpleAtof(fraction[1], &divisor)) return malformed;
  const std::vector<std::string_view> rows = absl::StrSplit(fraction[0], ';');
  const int64_t columns = std::ranges::count(rows[0], ',') + 1;
  std::vector<float> taps;
  for (const std::string_view row : rows) {
    if (std::ranges::count(row, ',') + 1 != columns) return malformed;
    for (const std::string_view number : absl::StrSplit(row, ',')) {
      float tap = 0;
      if (!absl::SimpleAtof(number, &tap) || !std::isfinite(tap / divisor)) return malformed;
      taps.push_back(tap / divisor);
    }
  }
  return client::ToMessage(Tensor::Floats({std::ssize(rows), columns}, taps));
}

absl::Status Fill(const OperationOptions& options, v1::Convolve& conv) {
  ASSIGN_OR_RETURN(*conv.mutable_weights(), ReadWeights(options.weights));
  if (!options.bias.empty()) {
    ASSIGN_OR_RETURN(*conv.mutable_bias(), ReadWeights(options.bias));
  }
  Assign(conv.mutable_strides(), options.strides);
  Assign(conv.mutable_dilations(), options.dilations);
  Assign(conv.mutable_pads(), options.pads);
  conv.set_auto_pad(Choice<v1::AutoPad>("AUTO_PAD_", options.auto_pad));
  conv.set_weight_layout(Choice<v1::WeightLayout>("WEIGHT_LAYOUT_", options.weight_layout));
  if (options.groups) conv.set_groups(*options.groups);
  v1::Activation& activation = *conv.mutable_activation();
  activation.set_kind(Choice<v1::Activation::Kind>("KIND_", options.activation));
  if (options.min) activation.set_min(*options.min);
  if (options.max) activation.set_max(*options.max);
  if (options.slope) activation.set_slope(*options.slope);
  return absl::OkStatus();
}

absl::Status Fill(const OperationOptions& options, v1::Filter& filter) {
  ASSIGN_OR_RETURN(*filter.mutable_taps(), ReadTaps(options.taps));
  filter.set_border(Choice<v1::Border>("BORDER_", options.border));
  return absl::OkStatus();
}

absl::Status Fill(const OperationOptions& options, v1::Pool& pool) {
  Assign(pool.mutable_kernel(), options.kernel);
  Assign(pool.mutable_strides(), options.strides);
  Assign(pool.mutable_pads(), options.pads);
  pool.set_auto_pad(Choice<v1::AutoPad>("AUTO_PAD_", options.auto_pad));
  return absl::OkStatus();
}

absl::Status Fill(const OperationOptions& options, v1::Operation& operation) {
  switch (options.kind) {
    using enum OperationOptions::Kind;
    case kConv:
      return Fill(options, *operation.mutable_convolve());
    case kFilter:
      return Fill(options, *operation.mutable_filter());
    case kMaxPool:
      return Fill(options, *operation.mutable_max_pool());
    case kMinPool:
      return Fill(options, *operation.mutable_min_pool());
    case kFocus:
      operation.mutable_focus();
      break;
    case kUpsample:
      Assign(operation.mutable_upsample_nearest()->mutable_scales(), options.scales);
      break;
  }
  return absl::OkStatus();
}

// The server sees only [H, W, C], which could as well be a volume or a batch of signals.
absl::Status CheckForPicture(const v1::RunRequest& request) {
  if (request.layout() != v1::LAYOUT_CHANNELS_LAST) {
    return absl::InvalidArgumentError("a picture's channels come last; --layout is for .npy files");
  }
  for (const v1::Operation& operation : request.operations()) {
    const auto& shape = operation.convolve().weights().shape();
    if (operation.has_convolve() && shape.size() != 4) {
      return absl::InvalidArgumentError(absl::StrCat(
          "--weights has the shape ", ToString(Dims(shape.begin(), shape.end())),
          "; a picture needs 4 axes. `convlane filter` takes taps for each channel alone"));
    }
    const v1::Pool& pool = operation.has_max_pool() ? operation.max_pool() : operation.min_pool();
    if (pool.kernel_size() > 2) {
      return absl::InvalidArgumentError(
          absl::StrCat("--kernel has ", pool.kernel_size(), " sizes; a picture needs 1 or 2"));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::pair<std::string, std::string>> SplitAssignment(std::string_view text) {
  const size_t equals = text.find('=');
  if (equals == std::string_view::npos) {
    return absl::InvalidArgumentError(absl::StrCat("\"", text, "\" is not of the form NAME=VALUE"));
  }
  return std::pair(std::string(text.substr(0, equals)), std::string(text.substr(equals + 1)));
}

bool Matches(const Tensor& tensor, const TensorInfo& input) {
  return client::ParseDType(input.datatype) == tensor.dtype() &&
         std::ranges::equal(tensor.shape(), input.shape,
                            [](int64_t size, int64_t want) { return want < 0 || size == want; });
}

// Adds a missing batch axis, and converts to the input's type if that is a float or loses nothing.
// What still does not fit is left for the server to refuse.
NamedTensor Fitted(Tensor tensor, const TensorInfo& input) {
  if (Dims shape = tensor.shape();
      shape.size() + 1 == input.shape.size() && shape.size() < kMaxRank && input.shape[0] <= 1) {
    shape.insert(shape.begin(), 1);
    tensor = tensor.Reshaped(shape);
  }
  if (const std::optional<DType> dtype = client::ParseDType(input.datatype)) {
    const Tensor converted = Converted(tensor, *dtype);
    if (IsFloat(*dtype) ||
        std::ranges::equal(Converted(converted, tensor.dtype()).bytes(), tensor.bytes())) {
      tensor = converted;
    }
  }
  return NamedTensor::Of(input.name, tensor);
}

}  // namespace

absl::StatusOr<v1::RunRequest> MakeRunRequest(const ServerOptions& server,
                                              const ChainOptions& chain) {
  v1::RunRequest request;
  request.set_backend(server.backend);
  request.set_layout(Choice<v1::Layout>("LAYOUT_", chain.layout));
  request.set_result_type(Choice<v1::DataType>("DATA_TYPE_", chain.result_type));
  request.set_precision(Choice<v1::Precision>("PRECISION_", chain.precision));
  for (const OperationOptions& operation : chain.operations) {
    RETURN_IF_ERROR(Fill(operation, *request.add_operations()));
  }
  return request;
}

absl::StatusOr<Tensor> ReadOperand(const std::string& path, const v1::RunRequest& request) {
  ASSIGN_OR_RETURN(const Tensor file, ReadFile(path));
  if (DetectPictureFormat(file.bytes())) {
    RETURN_IF_ERROR(AboutFile(path, CheckForPicture(request)));
  }
  ASSIGN_OR_RETURN(const Tensor tensor, ParseTensor(path, file));
  return client::ToWire(tensor.dtype()) ? tensor : Converted(tensor, DType::kFloat32);
}

absl::StatusOr<client::InferRequest> MakeInferRequest(const ServerOptions& server,
                                                      const ModelOptions& model) {
  if (watch::IsUrl(model.name)) {  // The server would log it.
    return absl::InvalidArgumentError("the model's name comes first, and then the camera's URL");
  }
  client::InferRequest request{.model = model.name, .version = model.version};
  client::Parameters& parameters = request.parameters;
  if (!server.backend.empty()) parameters["backend"] = server.backend;
  if (model.score_threshold) parameters["score_threshold"] = *model.score_threshold;
  if (model.iou_threshold) parameters["iou_threshold"] = *model.iou_threshold;
  if (model.classes) parameters["classes"] = *model.classes;
  if (model.top_k) parameters["top_k"] = *model.top_k;
  if (!model.regions.empty()) parameters["regions"] = absl::StrJoin(model.regions, ";");
  if (model.tile) parameters["tile"] = *model.tile;
  if (model.overlap) parameters["overlap"] = *model.overlap;
  if (model.frame_size) parameters["frame_size"] = true;
  if (model.track) parameters["track"] = true;
  if (model.max_fps) parameters["max_fps"] = *model.max_fps;
  for (const std::string& assignment : model.parameters) {
    ASSIGN_OR_RETURN(const auto parameter, SplitAssignment(assignment));
    if (!parameters.emplace(parameter.first, parameter.second).second) {
      return absl::InvalidArgumentError(
          absl::StrCat("the parameter ", parameter.first, " is given twice"));
    }
  }
  return request;
}

absl::StatusOr<NamedTensor> ReadModelInput(const std::string& path, const ModelInfo& model) {
  ASSIGN_OR_RETURN(const Tensor file, ReadFile(path));
  if (DetectPictureFormat(file.bytes())) {
    // The server says why it takes no frames.
    if (!model.task.empty() || !model.why_tensors_only.empty()) return NamedTensor::Frame(file);
    return AboutFile(path, absl::InvalidArgumentError(absl::StrCat(
                               "the model takes only ", ToString(model.inputs),
                               ". Send a .npy file, or give the model frame settings, such as "
                               "preset: \"yolox\" in its .pbtxt file")));
  }
  ASSIGN_OR_RETURN(const Tensor array, ParseTensor(path, file));
  if (model.inputs.size() != 1) {
    return absl::InvalidArgumentError(absl::StrCat("the model takes ", ToString(model.inputs),
                                                   "; give each as --input NAME=FILE"));
  }
  const bool pixels = array.dtype() == DType::kUint8 || array.dtype() == DType::kUint16;
  if (pixels && !model.task.empty() && !Matches(array, model.inputs[0])) {
    return NamedTensor::Frame(array);
  }
  return Fitted(array, model.inputs[0]);
}

absl::StatusOr<NamedTensor> ReadNamedInput(std::string_view assignment, const ModelInfo& model) {
  ASSIGN_OR_RETURN(const auto named, SplitAssignment(assignment));
  const auto input = std::ranges::find(model.inputs, named.first, &TensorInfo::name);
  if (input == model.inputs.end()) {
    return absl::InvalidArgumentError(absl::StrCat("the model has no input \"", named.first,
                                                   "\"; it takes ", ToString(model.inputs)));
  }
  ASSIGN_OR_RETURN(const Tensor tensor, ReadTensor(named.second));
  return Fitted(tensor, *input);
}

}  // namespace convlane::command
