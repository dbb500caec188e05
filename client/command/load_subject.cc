#include "client/command/load_subject.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/command/infer_video.h"
#include "client/command/load_video.h"
#include "client/command/requests.h"
#include "client/files/files.h"
#include "client/library/client.h"
#include "client/load/samples.h"
#include "client/video/url.h"

namespace convlane::command {
namespace {

using client::NamedTensor;
using client::TensorInfo;
using Paths = std::span<const std::filesystem::path>;

// Each of `shapes` is "NAME=1,3,224,224", or only the sizes, for the first input.
absl::Status SetShapes(const std::vector<std::string>& shapes, std::vector<TensorInfo>& inputs) {
  for (const std::string_view text : shapes) {
    const size_t equals = text.rfind('=');
    const auto input = equals == std::string_view::npos
                           ? inputs.begin()
                           : std::ranges::find(inputs, text.substr(0, equals), &TensorInfo::name);
    const auto invalid = [&](std::string_view why) {
      return absl::InvalidArgumentError(absl::StrCat("--shape is \"", text, "\"; ", why));
    };
    if (input == inputs.end()) return invalid("the inputs are " + ToString(inputs));
    input->shape.clear();
    for (const std::string_view size : absl::StrSplit(text.substr(equals + 1), ',')) {
      if (!absl::SimpleAtoi(size, &input->shape.emplace_back()) || input->shape.back() < 1) {
        return invalid("expected sizes like 1,3,224,224");
      }
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<NamedTensor>> SampleInputs(const LoadOptions& options,
                                                      std::vector<TensorInfo> described) {
  RETURN_IF_ERROR(SetShapes(options.shapes, described));
  std::vector<NamedTensor> inputs;
  for (const TensorInfo& info : described) {
    ASSIGN_OR_RETURN(NamedTensor input, load::SampleInput(info));
    inputs.push_back(std::move(input));
  }
  return inputs;
}

// A frame of pixels or of a file's bytes, in the form that --send asks for.
absl::StatusOr<NamedTensor> InForm(const NamedTensor& frame, const std::string& form) {
  const std::optional<PictureFormat> format =
      frame.shape.size() == 1 ? DetectPictureFormat(frame.raw.bytes()) : std::nullopt;
  const bool as_jpeg = form == "jpeg";
  if (as_jpeg ? format == PictureFormat::kJpeg : form != "pixels") return frame;
  ASSIGN_OR_RETURN(const Tensor pixels,
                   format ? DecodePicture(frame.raw.bytes()) : frame.ToTensor());
  if (!as_jpeg) return NamedTensor::Frame(pixels);
  ASSIGN_OR_RETURN(const std::vector<std::byte> jpeg, EncodePicture(pixels, PictureFormat::kJpeg));
  ASSIGN_OR_RETURN(const TensorType type, TensorType::Make(DType::kUint8, {std::ssize(jpeg)}));
  return NamedTensor::Frame(Tensor::FromBytes(type, jpeg).value());
}

bool IsOneVideo(Paths paths) { return paths.size() == 1 && IsVideoFile(paths[0]); }

// The inputs of each request.
absl::StatusOr<std::vector<std::vector<NamedTensor>>> ModelInputs(const LoadOptions& options,
                                                                  const client::ModelInfo& model,
                                                                  Paths paths) {
  const bool as_frames = options.send == "pixels" || options.send == "jpeg";
  if (as_frames && model.task.empty()) {
    return absl::InvalidArgumentError(
        absl::StrCat("--send ", options.send, " needs a model with frame settings; this takes ",
                     ToString(model.inputs)));
  }
  std::vector<NamedTensor> samples;
  if (IsOneVideo(paths)) {
    ASSIGN_OR_RETURN(samples, ReadFrames(paths[0]));
  } else {
    for (const std::filesystem::path& path : paths) {
      ASSIGN_OR_RETURN(NamedTensor input, ReadModelInput(path, model));
      samples.push_back(std::move(input));
    }
  }
  if (paths.empty()) {
    if (model.task.empty() || options.send == "tensor" || !options.shapes.empty()) {
      ASSIGN_OR_RETURN(std::vector<NamedTensor> inputs, SampleInputs(options, model.inputs));
      return std::vector<std::vector<NamedTensor>>{std::move(inputs)};
    }
    ASSIGN_OR_RETURN(const Tensor frame, load::SampleFrame(options.size[1], options.size[0]));
    samples.push_back(NamedTensor::Frame(frame));
  }
  std::vector<std::vector<NamedTensor>> requests;
  for (const NamedTensor& sample : samples) {
    ASSIGN_OR_RETURN(NamedTensor input, InForm(sample, options.send));
    requests.push_back({std::move(input)});
  }
  return requests;
}

absl::StatusOr<LoadSubject> PrepareModel(const ServerOptions& server, const LoadOptions& options,
                                         Paths paths) {
  if (options.dtype != LoadOptions().dtype) {
    return absl::InvalidArgumentError("--dtype is for --op; a model's input has its own type");
  }
  ASSIGN_OR_RETURN(client::InferRequest request, MakeInferRequest(server, options.model));
  const client::Client client(server.connection);
  ASSIGN_OR_RETURN(const client::ModelInfo model,
                   client.DescribeModel(options.model.name, options.model.version));
  if (!model.backend.empty()) request.parameters["timing"] = true;  // Only convlane knows it.
  if (options.newest_wins) request.parameters["newest_wins"] = true;
  if (IsOneVideo(paths)) {
    RETURN_IF_ERROR(CheckTakesVideo(model));
    if (options.send == "auto") {
      if (server.connection.shared_memory) {
        return absl::InvalidArgumentError(
            "--shared-memory is not for a video's packets; add --send pixels");
      }
      ASSIGN_OR_RETURN(auto packets, PreparePackets(server, options, request, paths[0]));
      if (packets) return *std::move(packets);
    }
  }
  if (options.model.max_fps) {
    return absl::InvalidArgumentError("--max-fps is for H.264 and H.265 packets; lower --fps");
  }
  ASSIGN_OR_RETURN(auto all_inputs, ModelInputs(options, model, paths));
  std::vector<client::InferRequest> requests(all_inputs.size(), request);
  for (size_t i = 0; i < requests.size(); ++i) requests[i].inputs = std::move(all_inputs[i]);

  // Replies with typed contents cannot be read, but they can be timed.
  const absl::Status first = request.parameters.contains("track")
                                 ? TryOnStream(server.connection, requests[0])
                                 : client.Infer(requests[0]).status();
  if (!absl::IsDataLoss(first)) {
    RETURN_IF_ERROR(first);
  }
  const auto shared_memory =
      server.connection.shared_memory ? std::make_shared<client::SharedMemory>(client) : nullptr;
  ASSIGN_OR_RETURN(load::Workload workload, load::Workload::OfModel(requests, shared_memory));
  const std::vector<TensorInfo> sent(requests[0].inputs.begin(), requests[0].inputs.end());
  return LoadSubject{options.model.name, ToString(sent), std::move(workload)};
}

absl::StatusOr<LoadSubject> PrepareOperations(const ServerOptions& server,
                                              const LoadOptions& options, Paths paths) {
  if (server.connection.shared_memory) {
    return absl::InvalidArgumentError("--shared-memory is for a model's inputs, not for --op");
  }
  ASSIGN_OR_RETURN(v1::RunRequest request, MakeRunRequest(server, options.chain));
  request.set_newest_wins(options.newest_wins);
  std::vector<Tensor> inputs;
  for (const std::filesystem::path& path : paths) {
    ASSIGN_OR_RETURN(Tensor input, ReadOperand(path, request));
    inputs.push_back(std::move(input));
  }
  if (inputs.empty()) {
    const int64_t width = options.size[0];
    const int64_t height = options.size[1];
    const TensorInfo frame{
        "input", absl::AsciiStrToUpper(options.dtype),
        options.chain.layout == "channels_last" ? Dims{height, width, 3} : Dims{3, height, width}};
    ASSIGN_OR_RETURN(const std::vector<NamedTensor> samples, SampleInputs(options, {frame}));
    inputs.push_back(samples[0].raw);
  }
  RETURN_IF_ERROR(client::Client(server.connection).Run(request, inputs[0]).status());
  ASSIGN_OR_RETURN(load::Workload workload, load::Workload::OfOperations(request, inputs));
  const std::string name =
      absl::StrJoin(request.operations(), ", ", [](std::string* text, const v1::Operation& one) {
        absl::StrAppend(text,
                        v1::Operation::descriptor()->FindFieldByNumber(one.kind_case())->name());
      });
  return LoadSubject{name, ToString(inputs[0].type()), std::move(workload)};
}

}  // namespace

absl::StatusOr<LoadSubject> PrepareLoad(const ServerOptions& server, const LoadOptions& options,
                                        Paths paths) {
  if (std::ranges::any_of(options.inputs, watch::IsUrl)) {
    return absl::InvalidArgumentError("--input takes a file; record a clip of the camera first");
  }
  return options.model.name.empty() ? PrepareOperations(server, options, paths)
                                    : PrepareModel(server, options, paths);
}

}  // namespace convlane::command
