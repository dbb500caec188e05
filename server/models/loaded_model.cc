#include "server/models/loaded_model.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "server/frames/frame_input.h"
#include "server/models/calibration.h"
#include "server/request/tensors.h"
#include "server/settings/files.h"
#include "text/quoted.h"
#include "text/suggestion.h"

namespace convlane::models {
namespace {

// Stands for an open size in the plan that --check prints. Most networks take it.
constexpr int64_t kTypicalSize = 256;

constexpr std::string_view kNeedsSettings =
    "for frames it needs settings, such as preset: \"yolox\"";

graph::Precision PrecisionOf(const settings::Model& values, const onnx::Model& model) {
  if (values.precision() == settings::Model::FP32) return graph::Precision::kFloat32;
  // An FP16 model too is better off with its reductions and box decoding in FP32.
  const bool is_half = values.precision() == settings::Model::FP16 ||
                       std::ranges::count(model.inputs(), DType::kFloat16, &onnx::Port::dtype) > 0;
  return is_half ? graph::Precision::kFloat16 : graph::Precision::kAsIs;
}

std::string_view PrecisionName(const Network& network) {
  if (network.is_calibrated()) return "INT8";
  if (network.precision() == graph::Precision::kAsIs) return "as exported";
  return network.precision() == graph::Precision::kFloat16 ? "FP16" : "FP32";
}

}  // namespace

absl::StatusOr<std::shared_ptr<const LoadedModel>> LoadedModel::Load(device::Context& context,
                                                                     Decoders& decoders,
                                                                     Source source,
                                                                     onnx::Model model,
                                                                     const Settings& settings) {
  std::shared_ptr<LoadedModel> loaded(new LoadedModel(std::move(source)));
  if (model.inputs().empty() || model.outputs().empty()) {
    return Invalid("the network has no inputs or no outputs");
  }
  std::vector<std::string> listed;
  for (const settings::Port& input : settings.values.input()) listed.push_back(input.name());
  ASSIGN_OR_RETURN(model, model.WithOptionalInputs(listed));
  const std::string& named = settings.values.backend();
  ASSIGN_OR_RETURN(loaded->backend_,
                   context.backends().Get(named.empty() ? context.options().backend : named));
  const graph::Precision precision = PrecisionOf(settings.values, model);
  Calibration calibration;
  if (settings.values.precision() == settings::Model::INT8) {
    ASSIGN_OR_RETURN(const Settings whole, WithMetadata(settings, loaded->version(), model));
    ASSIGN_OR_RETURN(calibration, Calibrate(context, model, whole, *loaded->backend_));
    loaded->calibration_note_ = absl::StrCat(" (", calibration.summary, ")");
  }
  loaded->network_ = std::make_shared<Network>(context, std::move(model), precision,
                                               std::move(calibration.quantization));
  RETURN_IF_ERROR(loaded->AddEntries(settings, decoders));
  loaded->AddSignatures();
  return loaded;
}

absl::Status LoadedModel::AddEntries(const Settings& given, Decoders& decoders) {
  ASSIGN_OR_RETURN(const Settings settings, WithMetadata(given, version(), network_->model()));
  ignored_ = settings.ignored;
  why_tensors_only_ = settings.why_no_frames;
  settings_ = settings.values;
  RETURN_IF_ERROR(
      CheckLabels(given.labels.empty() ? "the metadata" : "the settings", settings.labels));
  ASSIGN_OR_RETURN(Ports ports, MakePorts(network_->model(), settings));
  tensors_ = std::make_shared<TensorEntry>(network_, std::move(ports), settings);
  if (!has_open_sizes()) {
    ASSIGN_OR_RETURN(const std::shared_ptr<device::Batcher> batcher,
                     tensors_->TypicalBatcher(*backend_, 1));
    RETURN_IF_ERROR(batcher ? batcher->Warm(1) : absl::OkStatus());
  }

  if (const auto& frames = settings.values.frames();
      given.values.frames().crop_fraction() != 1 && !Crops(static_cast<Fit>(frames.fit()))) {
    ignored_.emplace_back("crop_fraction: this fit does not crop");
  }
  if (!settings.has_task() && !settings.values.has_frames()) {
    const auto& metadata = network_->model().metadata();
    if (const auto task = metadata.find("task"); task != metadata.end()) {
      why_tensors_only_ =
          absl::StrCat("the server has no answer for its metadata's task, ", Quoted(task->second),
                       ", so a client must prepare the input and decode the outputs");
    }
    return absl::OkStatus();
  }
  absl::StatusOr<std::shared_ptr<const FrameEntry>> frames =
      FrameEntry::Make(network_, decoders, settings, *tensors_, *backend_);
  if (frames.ok()) {
    frames_ = *std::move(frames);
    frame_signature_ = frames_->signature();
    if (settings.values.has_detect()) {
      frame_signature_.score_threshold = settings.values.detect().score_threshold();
    }
  } else if (!given.has_task() && !given.values.has_frames() &&
             absl::IsInvalidArgument(frames.status())) {
    // Nobody asked for frames, so the tensors are still served.
    why_tensors_only_ =
        absl::StrCat("its metadata's task does not fit it: ", frames.status().message());
  } else {
    return frames.status();
  }
  return absl::OkStatus();
}

void LoadedModel::AddSignatures() {
  tensor_signature_ = tensors_->signature();
  std::map<std::string, std::string>& parameters = tensor_signature_.parameters;
  parameters["backend"] = backend_->name();
  parameters["precision"] = PrecisionName(*network_);
  if (!why_tensors_only_.empty()) parameters["tensors_only"] = why_tensors_only_;
  if (!frames_) return;
  parameters["task"] = frame_signature_.parameters.at("task");
  frame_signature_.parameters = parameters;
}

absl::StatusOr<std::unique_ptr<InferJob>> LoadedModel::NewJob(Request request) const {
  const Backend* backend = request.backend != nullptr ? request.backend : backend_;
  if (!HoldsFrame(request)) return tensors_->NewJob(std::move(request), *backend);
  if (frames_) return frames_->NewJob(std::move(request), *backend);
  return Invalid("model ", Quoted(name()), " takes only its own tensors (",
                 ListNames(NamesOf(tensor_signature_.inputs)), "); ",
                 why_tensors_only_.empty() ? kNeedsSettings : why_tensors_only_);
}

bool LoadedModel::HoldsFrame(const Request& request) const {
  if (request.inputs.size() != 1 || request.inputs[0].name != kFrameInput) return false;
  // The network's own input may have that name too.
  const TensorSpec& own = tensor_signature_.inputs.front();
  return own.name != kFrameInput || (frames_ && (own.datatype != request.inputs[0].datatype ||
                                                 !ShapesAgree(own.shape, request.inputs[0].shape)));
}

bool LoadedModel::has_open_sizes() const {
  return std::ranges::any_of(tensors_->signature().inputs, [](const TensorSpec& input) {
    return !input.shape.empty() &&
           std::count(input.shape.begin() + 1, input.shape.end(), onnx::kDynamic) > 0;
  });
}

std::string LoadedModel::Summary() const {
  return absl::StrCat(backend_->name(), ", precision ", PrecisionName(*network_), calibration_note_,
                      "; ", frames_ ? "frames: " + frames_->Describe() : "tensors only",
                      why_tensors_only_.empty() ? "" : ", as ", why_tensors_only_);
}

absl::StatusOr<std::string> LoadedModel::DescribePlan() const {
  ASSIGN_OR_RETURN(const std::shared_ptr<device::Batcher> batcher,
                   frames_ ? frames_->TypicalBatcher(*backend_)
                           : tensors_->TypicalBatcher(*backend_, kTypicalSize));
  if (!batcher) return "The plan depends on the values of an input.\n";
  std::string text;
  const absl::Status status = batcher->WithPlan([&](engine::Plan& plan) {
    text = plan.Describe();
    return absl::OkStatus();
  });
  if (frames_ || !has_open_sizes()) {
    RETURN_IF_ERROR(status);
    return text;
  }
  return absl::StrCat("With ", kTypicalSize, " for each open size:\n",
                      status.ok() ? text : absl::StrCat(status.message(), "\n"));
}

}  // namespace convlane::models
