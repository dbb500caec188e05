#include "server/settings/settings.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "server/engine/backends.h"
#include "server/settings/calibration_files.h"
#include "server/settings/ultralytics.h"
#include "server/settings/unknown_field.h"
#include "text/quoted.h"
#include "text/suggestion.h"

namespace convlane::models {
namespace {

namespace fs = std::filesystem;
namespace protobuf = google::protobuf;

struct Preset {
  std::string_view name;
  std::string_view text;
};

// Each does what its family's own inference code does.
// clang-format off
constexpr Preset kPresets[] = {
    {"yolox", "frames { fit: LETTERBOX_TOP_LEFT pad: 114 colour: BGR single_gain: true }"
              "detect { head: YOLOX score_threshold: 0.3 class_agnostic: true }"},
    {"yolov5", "frames { fit: LETTERBOX_CENTRED pad: 114 std: 255 }"
               "detect { head: YOLOV5 max_detections: 1000 clip_keypoints: true }"},
    {"yolov8", "frames { fit: LETTERBOX_CENTRED pad: 114 std: 255 }"
               "detect { head: YOLOV8 iou_threshold: 0.7 clip_keypoints: true }"},
    {"yolo26", "frames { fit: LETTERBOX_CENTRED pad: 114 std: 255 }"
               "detect { head: END_TO_END clip_keypoints: true }"},
    {"yunet", "frames { fit: LETTERBOX_TOP_LEFT colour: BGR }"
              "detect { head: YUNET score_threshold: 0.9 iou_threshold: 0.3 max_detections: 1024 }"},
    {"nanodet", "frames { fit: LETTERBOX_WARPED colour: BGR"
                "         mean: [103.53, 116.28, 123.675] std: [57.375, 57.12, 58.395] }"
                "detect { head: NANODET score_threshold: 0.4 iou_threshold: 0.3"
                "         classes_per_anchor: 4 }"},
    {"scrfd", "frames { fit: LETTERBOX_TOP_LEFT height_gain: true mean: 127.5 std: 128 }"
              "detect { head: SCRFD score_threshold: 0.5 iou_threshold: 0.4 max_detections: 1024 }"},
    {"detr", "frames { fit: SHORTER_SIDE interpolation: BILINEAR"
             "         mean: [123.675, 116.28, 103.53] std: [58.395, 57.12, 57.375] }"
             "detect { head: DETR score_threshold: 0.5 }"},
    {"rtdetr", "frames { interpolation: BILINEAR std: 255 }"
               "detect { head: RTDETR score_threshold: 0.5 classes_per_anchor: 16 }"},
    {"dfine", "frames { interpolation: BILINEAR std: 255 }"
              "detect { head: RTDETR score_threshold: 0.4 classes_per_anchor: 16 }"},
    {"imagenet", "frames { fit: CENTRE_CROP crop_fraction: 0.875"
                 "         mean: [123.675, 116.28, 103.53] std: [58.395, 57.12, 57.375] }"
                 "classify {}"},
    // PaddleOCR gives BGR pixels the mean and std of RGB.
    {"ppocr_det", "frames { fit: SHRINK size_multiple: 32 colour: BGR"
                  "         mean: [123.675, 116.28, 103.53] std: [58.395, 57.12, 57.375] }"
                  "detect_text {}"},
    {"ppocr_rec", "frames { fit: TEXT_LINE colour: BGR pad: 127.5 mean: 127.5 std: 127.5 }"
                  "read_text {}"},
    {"mmpose", "frames { fit: LETTERBOX_WARPED"
               "         mean: [123.675, 116.28, 103.53] std: [58.395, 57.12, 57.375] }"
               "pose {}"},
    {"vitpose", "frames { fit: LETTERBOX_UNBIASED"
                "         mean: [123.675, 116.28, 103.53] std: [58.395, 57.12, 57.375] }"
                "pose { decoding: VITPOSE }"},
};
// clang-format on

constexpr Synonym kPresetsOfOtherFamilies[] = {
    {"yolov7", "yolov5"},        {"yolo11", "yolov8"},   {"yolov11", "yolov8"},
    {"yolov10", "yolo26"},       {"resnet", "imagenet"}, {"timm", "imagenet"},
    {"torchvision", "imagenet"}, {"rtmpose", "mmpose"},  {"hrnet", "mmpose"},
    {"paddleocr", "ppocr_det"},  {"deim", "dfine"},      {"deimv2", "dfine"},
    {"insightface", "scrfd"}};

class Complaints : public protobuf::io::ErrorCollector {
 public:
  explicit Complaints(std::string file) : file_(std::move(file)) {}

  void RecordError(int line, int /*column*/, std::string_view message) override {
    const std::optional<UnknownField> field = UnknownField::In(message);
    errors.push_back(At(line, field ? absl::StrCat("there is no setting ", Quoted(field->name),
                                                   " here", field->advice)
                                    : absl::StrCat(message, ChoicesFor(message))));
  }
  void RecordWarning(int line, int column, std::string_view message) override {
    const std::optional<UnknownField> field = UnknownField::In(message);
    if (field && field->is_slip) return RecordError(line, column, message);
    unknown.push_back(At(line, field ? Quoted(field->name) : message));
  }

  std::vector<std::string> errors;
  std::vector<std::string> unknown;

 private:
  std::string At(int line, std::string_view message) const {
    return absl::StrCat(file_, ":", line + 1, ": ", message);
  }

  std::string file_;
};

// Triton's configs write `name [...]`, and the parser can skip an unknown list only after a colon.
std::string WithColonsBeforeLists(const std::string& text, Complaints& complaints) {
  using protobuf::io::Tokenizer;
  protobuf::io::ArrayInputStream stream(text.data(), static_cast<int>(text.size()));
  Tokenizer tokens(&stream, &complaints);
  tokens.set_comment_style(Tokenizer::SH_COMMENT_STYLE);
  tokens.set_allow_f_after_float(true);
  std::string result;
  while (tokens.Next()) {
    const Tokenizer::Token& token = tokens.current();
    if (token.text == "[" && tokens.previous().type == Tokenizer::TYPE_IDENTIFIER) result += ':';
    absl::StrAppend(&result, std::string(token.line - tokens.previous().line, '\n'), " ",
                    token.text);
  }
  return result;
}

absl::Status Parse(const Location& location, Settings& settings) {
  ASSIGN_OR_RETURN(std::string text, ReadText(location.settings));
  Complaints complaints(location.settings.filename());
  if (location.is_triton) text = WithColonsBeforeLists(text, complaints);
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&complaints);
  parser.AllowUnknownField(location.is_triton);
  parser.SetRecursionLimit(32);
  const bool parsed = parser.ParseFromString(text, &settings.values);
  if (!complaints.errors.empty()) return Invalid(complaints.errors.front());
  if (!parsed) return Invalid(location.settings.filename().string(), " cannot be parsed");
  settings.ignored = std::move(complaints.unknown);
  return absl::OkStatus();
}

// Like MergeFrom, but a list in `top` replaces that in `base`.
void Overlay(const protobuf::Message& top, protobuf::Message& base) {
  const auto clear_lists = [](const auto& self, const protobuf::Message& from,
                              protobuf::Message& to) -> void {
    const protobuf::Reflection& fields = *from.GetReflection();
    std::vector<const protobuf::FieldDescriptor*> present;
    fields.ListFields(from, &present);
    for (const protobuf::FieldDescriptor* field : present) {
      if (field->is_repeated()) {
        fields.ClearField(&to, field);
      } else if (field->message_type() != nullptr) {
        self(self, fields.GetMessage(from, field), *fields.MutableMessage(&to, field));
      }
    }
  };
  clear_lists(clear_lists, top, base);
  base.MergeFrom(top);
}

absl::Status ExpandPreset(settings::Model& values) {
  if (!values.has_preset()) return absl::OkStatus();
  const auto* preset = std::ranges::find(kPresets, values.preset(), &Preset::name);
  if (preset == std::end(kPresets)) {
    std::vector<std::string_view> names;
    for (const Preset& known : kPresets) names.push_back(known.name);
    return Invalid("preset is ", Quoted(values.preset()),
                   DidYouMean(values.preset(), names, kPresetsOfOtherFamilies),
                   "; it must be one of ", absl::StrJoin(names, ", "));
  }
  settings::Model expanded;
  CHECK(protobuf::TextFormat::ParseFromString(preset->text, &expanded));
  Overlay(values, expanded);
  values = std::move(expanded);
  return absl::OkStatus();
}

// Leaves `backend` empty or naming one of ours, and takes the precision that TensorRT was given.
absl::Status TranslateTritonFields(Settings& settings) {
  settings::Model& values = settings.values;
  if (std::ranges::count(engine::Backends::kNames, values.backend()) == 0) {
    for (const std::string_view runtime : {values.backend(), values.platform()}) {
      if (runtime.empty() || runtime == "auto" || runtime.starts_with("onnxruntime")) continue;
      if (runtime.starts_with("tensorrt")) {
        settings.ignored.push_back(absl::StrCat(Quoted(runtime), ": the ONNX file is served"));
        continue;
      }
      return Invalid("the backend or platform is ", Quoted(runtime),
                     "; it must be cuda, cudnn, cpu or onnxruntime");
    }
    values.clear_backend();
    const auto on_cpu = [](const settings::InstanceGroup& group) {
      return group.kind() == settings::InstanceGroup::KIND_CPU;
    };
    if (!values.instance_group().empty() && std::ranges::all_of(values.instance_group(), on_cpu)) {
      values.set_backend("cpu");
    }
  }

  for (const auto& accelerator :
       values.optimization().execution_accelerators().gpu_execution_accelerator()) {
    for (const auto& [key, value] : accelerator.parameters()) {
      if (key == "precision_mode" && value == "FP16" && !values.has_precision()) {
        values.set_precision(settings::Model::FP16);
      } else if (key != "precision_mode" || value != "FP32") {
        settings.ignored.push_back(absl::StrCat("the accelerator's ", Quoted(key)));
      }
    }
  }
  return absl::OkStatus();
}

absl::Status ReadLabelFiles(const fs::path& folder, Settings& settings, FileStamps& files) {
  const auto read = [&](const std::string& name) -> absl::StatusOr<Labels> {
    ASSIGN_OR_RETURN(const fs::path path, PathInside(folder, "label_filename", name));
    files.Note(path);
    return settings.values.has_read_text() ? ReadDictionary(path) : ReadLabels(path);
  };
  const settings::Model& values = settings.values;
  settings.labels.assign(values.labels().begin(), values.labels().end());
  if (!values.label_filename().empty()) {
    if (!settings.labels.empty()) return Invalid("give either labels or label_filename, not both");
    ASSIGN_OR_RETURN(settings.labels, read(values.label_filename()));
  }
  for (const settings::Port& output : values.output()) {
    if (output.label_filename().empty()) continue;
    ASSIGN_OR_RETURN(Labels labels, read(output.label_filename()));
    if (settings.labels.empty()) settings.labels = labels;
    settings.output_labels[output.name()] = std::move(labels);
  }
  return absl::OkStatus();
}

// The values that `config` adds to the user's own. Notes in `settings` what it leaves out.
absl::StatusOr<settings::Model> ValuesOf(const HubConfig& config, Settings& settings) {
  // A preset says all there is to say of frames, even where it is silent.
  if (settings.values.has_preset()) {
    if (config.settings.has_frames()) {
      settings.ignored.emplace_back("the preparation in its JSON files: the preset replaces it");
    }
    return settings::Model();
  }
  if (!settings.values.has_frames() && !config.damage.ok()) return config.damage;
  if (!config.obstacles.empty() && !settings.has_task() && !settings.values.has_frames()) {
    settings.why_no_frames =
        absl::StrCat(config.obstacles.front(), ". For frames it needs settings with frames { }");
    return settings::Model();
  }
  std::ranges::copy(config.obstacles, std::back_inserter(settings.ignored));
  std::ranges::copy(config.ignored, std::back_inserter(settings.ignored));
  settings::Model values = config.settings;
  RETURN_IF_ERROR(ExpandPreset(values));
  if (config.settings.has_frames()) *values.mutable_frames() = config.settings.frames();
  return values;
}

}  // namespace

absl::StatusOr<Settings> ReadSettings(const Location& location, FileStamps& files) {
  files.Note(location.settings);
  Settings settings;
  for (const auto& [version, network] : location.versions) {
    settings.hub_configs[version] = ReadHubConfig(network, files);
  }
  // A broken link is not a missing file: the model would be served without its settings.
  std::error_code ignored;
  if (fs::symlink_status(location.settings, ignored).type() == fs::file_type::not_found) {
    return settings;
  }
  RETURN_IF_ERROR(Parse(location, settings));
  const fs::path& file = location.settings;
  const std::string name = location.is_triton ? file.parent_path().filename() : file.stem();
  if (settings.values.has_name() && settings.values.name() != name) {
    settings.ignored.push_back(absl::StrCat("the name ", Quoted(settings.values.name()),
                                            ": it is served as ", Quoted(name)));
  }
  RETURN_IF_ERROR(ExpandPreset(settings.values));
  RETURN_IF_ERROR(TranslateTritonFields(settings));
  RETURN_IF_ERROR(ReadLabelFiles(location.settings.parent_path(), settings, files));
  ASSIGN_OR_RETURN(settings.calibration_pictures,
                   ListCalibrationPictures(file.parent_path(), settings.values, files));
  return settings;
}

absl::StatusOr<std::map<int64_t, fs::path>> SelectVersions(const Location& location,
                                                           const Settings& settings) {
  if (!location.is_triton) return location.versions;
  if (location.versions.empty()) return Invalid("there is no version folder, such as 1/");

  std::map<int64_t, fs::path> selected;
  const settings::VersionPolicy& policy = settings.values.version_policy();
  if (policy.has_specific()) {
    for (const int64_t version : policy.specific().versions()) {
      if (!location.versions.contains(version)) {
        return Invalid("version_policy names version ", version, ", which has no folder");
      }
      selected[version] = location.versions.at(version);
    }
  } else {
    selected = location.versions;
    while (!policy.has_all() && selected.size() > policy.latest().num_versions()) {
      selected.erase(selected.begin());
    }
  }
  if (selected.empty()) return Invalid("version_policy selects no version");

  const std::string& named = settings.values.default_model_filename();
  for (auto& [version, path] : selected) {
    ASSIGN_OR_RETURN(
        path, PathInside(path, "default_model_filename", named.empty() ? "model.onnx" : named));
    std::error_code ignored;
    if (fs::is_directory(path, ignored)) path /= "model.onnx";
  }
  return selected;
}

absl::StatusOr<Settings> WithMetadata(Settings settings, int64_t version,
                                      const onnx::Model& model) {
  const UltralyticsExport exported = ReadUltralyticsExport(model);
  if (settings.labels.empty()) settings.labels = exported.names;
  settings::Model merged = exported.settings;
  CHECK_OK(ExpandPreset(merged));
  const HubConfig config = FittedTo(std::move(settings.hub_configs[version]), model);
  settings.hub_configs.clear();
  if (!merged.has_frames() && exported.names.empty()) {
    ASSIGN_OR_RETURN(merged, ValuesOf(config, settings));
    if (settings.labels.empty()) settings.labels = config.labels;
  }
  Overlay(settings.values, merged);
  settings.values = std::move(merged);
  return settings;
}

absl::StatusOr<std::vector<float>> PerChannel(std::string_view field, std::span<const float> values,
                                              int channels, float otherwise) {
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    return Invalid(field, " must be finite");
  }
  if (values.size() <= 1) return std::vector(channels, values.empty() ? otherwise : values[0]);
  if (std::ssize(values) == channels) return std::vector(values.begin(), values.end());
  return Invalid(field, " has ", values.size(), " values, but there are ", channels, " channels");
}

}  // namespace convlane::models
