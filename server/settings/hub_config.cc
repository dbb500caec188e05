#include "server/settings/hub_config.h"

#include <algorithm>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "server/request/signature.h"
#include "server/settings/folder.h"
#include "server/settings/image_processor.h"
#include "server/settings/json_fields.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

namespace fs = std::filesystem;
using settings::Frames;

constexpr std::string_view kConfig = "config.json";
constexpr std::string_view kPreprocessor = "preprocessor_config.json";

struct Detector {
  std::string_view model_type;
  std::string_view preset;
};

// Those that transformers reads with a sigmoid for each class share RT-DETR's head.
constexpr Detector kDetectors[] = {{"detr", "detr"},
                                   {"table-transformer", "detr"},
                                   {"yolos", "detr"},
                                   {"conditional_detr", "rtdetr"},
                                   {"deformable_detr", "rtdetr"},
                                   {"rt_detr", "rtdetr"},
                                   {"rt_detr_v2", "rtdetr"},
                                   {"d_fine", "rtdetr"}};

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::is_symlink(path, ignored) || fs::is_regular_file(path, ignored);
}

// Whether the file is there, in the first of `folders` that has it.
absl::StatusOr<bool> Read(const std::vector<fs::path>& folders, std::string_view name,
                          FileStamps& files, JsonFields& fields) {
  for (const fs::path& folder : folders) {
    files.Note(folder / name);
    if (!Exists(folder / name)) continue;
    ASSIGN_OR_RETURN(const std::string text, ReadText(folder / name));
    RETURN_IF_ERROR(fields.Parse(text));
    return true;
  }
  return false;
}

// From {"0": "cat", "1": "dog"}. A class that it passes over keeps its number.
std::vector<std::string> ReadNumberedLabels(JsonFields& config, std::string_view key) {
  std::vector<std::string> labels;
  const std::optional<Json> field = config.Find(key);
  if (!field) return labels;
  const auto refused = [&] {
    config.Refuse(key, "it must give a string for each class's number");
    return std::vector<std::string>();
  };
  simdjson::dom::object entries;
  if (field->get(entries) != simdjson::SUCCESS) return refused();
  for (const auto [number, value] : entries) {
    size_t index = 0;
    std::string_view label;
    if (!absl::SimpleAtoi(number, &index) || std::cmp_greater_equal(index, kMaxLabels) ||
        value.get(label) != simdjson::SUCCESS) {
      return refused();
    }
    while (labels.size() <= index) labels.push_back(absl::StrCat(labels.size()));
    labels[index] = label;
  }
  return labels;
}

// As transformers' pipeline scores classes.
void SetClassifier(JsonFields& config, HubConfig& result) {
  settings::Classify& classify = *result.settings.mutable_classify();
  const std::string_view problem = config.Text("problem_type");
  if (problem == "regression") {
    classify.set_softmax(false);
  } else if (problem == "multi_label_classification" || result.labels.size() == 1) {
    classify.set_sigmoid(true);
  }
}

void ReadTask(JsonFields& config, HubConfig& result) {
  const std::vector<std::string_view> architectures = config.Texts("architectures");
  const std::string_view name = architectures.empty() ? "" : architectures.front();
  const auto* detector =
      std::ranges::find(kDetectors, config.Text("model_type"), &Detector::model_type);
  settings::Model& settings = result.settings;
  if (absl::StrContains(name, "ForImageClassification")) {
    SetClassifier(config, result);
  } else if (name.ends_with("ForSemanticSegmentation")) {
    settings.mutable_segment();
  } else if (name.ends_with("ForDepthEstimation")) {
    settings.mutable_dense()->set_bicubic(true);
  } else if (name.ends_with("ForPoseEstimation")) {
    settings.mutable_pose()->set_decoding(settings::Pose::VITPOSE);
  } else if (name.ends_with("ForObjectDetection") && detector != std::end(kDetectors)) {
    settings.set_preset(detector->preset);
  } else if (name.ends_with("Model") || name.ends_with("ModelWithProjection")) {
    settings.mutable_embed();
  } else {
    result.ignored.push_back(config.Cite("architectures") +
                             ", which names no task of the server's");
  }
}

void ReadTimm(JsonFields& config, HubConfig& result) {
  // Older files have these fields at the top.
  if (const std::optional<Json> field = config.Find("pretrained_cfg");
      field && field->is_object()) {
    config.AddDefaults(field->get_object().value_unsafe());
  }
  *result.settings.mutable_frames() = FramesOfTimm(config);
  for (const std::string_view key : {"label_names", "labels"}) {
    const std::optional<Json> field = config.Find(key);
    if (!field || !result.labels.empty()) continue;
    if (field->is_object()) {
      result.labels = ReadNumberedLabels(config, key);
    } else {
      const std::vector<std::string_view> names = config.Texts(key);
      result.labels.assign(names.begin(), names.end());
    }
  }
  if (config.Number("num_classes") == 0) {
    result.settings.mutable_embed();
  } else {
    SetClassifier(config, result);
  }
}

void FitSize(const Dims& input, HubConfig& config) {
  const TensorSpec::Format layout = PictureLayout(input);
  Frames& frames = *config.settings.mutable_frames();
  if (layout == TensorSpec::Format::kNone || !frames.has_width()) return;
  const int rows = layout == TensorSpec::Format::kNhwc ? 1 : 2;
  const int64_t height = input[rows];
  const int64_t width = input[rows + 1];
  if (height == onnx::kDynamic || width == onnx::kDynamic) return;
  const bool stretches =
      frames.fit() == Frames::SHORTER_SIDE || frames.fit() == Frames::LEAST_SCALING;
  if (stretches || height != frames.height() || width != frames.width()) {
    config.ignored.push_back(
        absl::StrCat("the size in its JSON files: the network takes only ", width, "x", height));
  }
  frames.clear_width();
  frames.clear_height();
}

bool LacksItsHead(const HubConfig& config, const onnx::Port& output) {
  if (output.name == "last_hidden_state" || output.name == "image_embeds") return true;
  return config.settings.has_classify() && output.shape.size() == 2 &&
         output.shape[1] == config.feature_count;
}

}  // namespace

HubConfig ReadHubConfig(const fs::path& network, FileStamps& files) {
  HubConfig result;
  const std::vector<fs::path> folders = FoldersOfHubFiles(network);
  if (folders.empty()) {
    if (Exists(network.parent_path() / kConfig) || Exists(network.parent_path() / kPreprocessor)) {
      result.obstacles.emplace_back(
          "the JSON files beside it may belong to another network there; give it a folder of its "
          "own, as NAME/model.onnx");
    }
    return result;
  }
  JsonFields config{std::string(kConfig)};
  JsonFields preprocessor{std::string(kPreprocessor)};
  const absl::StatusOr<bool> has_config = Read(folders, kConfig, files, config);
  const absl::StatusOr<bool> has_preprocessor = Read(folders, kPreprocessor, files, preprocessor);
  if (!has_config.ok() || !has_preprocessor.ok()) {
    const absl::Status& why = has_config.ok() ? has_preprocessor.status() : has_config.status();
    result.obstacles.emplace_back(why.message());
    // On its own, a file of so common a name may be anybody's.
    if (has_preprocessor.value_or(true)) result.damage = why;
    return result;
  }

  const bool is_timm =
      config.Find("pretrained_cfg") || (config.Find("architecture") && config.Find("input_size"));
  if (!is_timm && !*has_preprocessor && !config.Find("model_type")) return result;
  result.labels = ReadNumberedLabels(config, "id2label");
  if (is_timm) {
    ReadTimm(config, result);
    const std::optional<double> features = config.Number("num_features");
    if (features != config.Number("num_classes")) result.feature_count = features;
  } else if (*has_preprocessor) {
    *result.settings.mutable_frames() =
        FramesOfImageProcessor(preprocessor, config.Text("model_type"), result.ignored);
    if (*has_config) ReadTask(config, result);
  } else {
    result.obstacles.push_back(absl::StrCat(kPreprocessor, " is not beside its ", kConfig));
  }
  if (const absl::Status status = CheckLabels(kConfig, result.labels); !status.ok()) {
    result.obstacles.emplace_back(status.message());
    result.labels.clear();
  }
  for (const JsonFields* fields : {&config, &preprocessor}) {
    std::ranges::copy(fields->refusals(), std::back_inserter(result.obstacles));
  }
  return result;
}

HubConfig FittedTo(HubConfig config, const onnx::Model& model) {
  if (!config.settings.has_frames()) return config;
  FitSize(model.inputs().front().shape, config);
  if (LacksItsHead(config, model.outputs().front())) {
    config.settings.clear_preset();
    config.settings.mutable_embed();
    config.labels.clear();
  }
  return config;
}

}  // namespace convlane::models
