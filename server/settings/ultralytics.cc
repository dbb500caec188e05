#include "server/settings/ultralytics.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

constexpr float kPadLevel = 114;

// The metadata's values are Python literals.
struct Metadata {
  std::string task;
  std::vector<std::string> names;
  std::vector<int> stride;
  std::vector<int> size;       // Height and width.
  std::vector<int> keypoints;  // Points, and values of each.
  int channels = 3;
  bool end_to_end = false;
  bool dynamic = false;
  bool is_rtdetr = false;
};

// The strings of {0: 'person', 1: "driver's seat"}, or of a list; none if one is malformed.
std::vector<std::string> Strings(std::string_view literal) {
  std::vector<std::string> strings;
  for (size_t open = literal.find_first_of("'\""); open != std::string_view::npos;) {
    size_t close = open + 1;
    while (close < literal.size() && literal[close] != literal[open]) {
      close += literal[close] == '\\' ? 2 : 1;
    }
    if (close >= literal.size()) return {};
    const std::string_view written = literal.substr(open + 1, close - open - 1);
    std::string& text = strings.emplace_back();
    if (!absl::CUnescape(written, &text) || !IsUtf8(text)) text = written;
    if (!IsUtf8(text)) return {};
    open = literal.find_first_of("'\"", close + 1);
  }
  return strings;
}

std::vector<int> Integers(std::string_view literal) {
  std::vector<int> integers;
  for (const auto word : absl::StrSplit(literal, absl::ByAnyChar("[](), "), absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(word, &integers.emplace_back())) return {};
  }
  return integers;
}

Metadata ReadMetadata(const onnx::Model& model) {
  const auto value = [&](const std::string& key) -> std::string_view {
    const auto found = model.metadata().find(key);
    return found == model.metadata().end() ? std::string_view() : found->second;
  };
  Metadata metadata{.task = std::string(value("task")),
                    .names = Strings(value("names")),
                    .stride = Integers(value("stride")),
                    .size = Integers(value("imgsz")),
                    .keypoints = Integers(value("kpt_shape")),
                    .end_to_end = value("end2end") == "True",
                    .dynamic = absl::StrContains(value("args"), "'dynamic': True")};
  if (const std::vector<int> channels = Integers(value("channels")); channels.size() == 1) {
    metadata.channels = channels.front();
  }
  // Older exports name no head, and only their description tells.
  metadata.is_rtdetr = value("head").empty()
                           ? absl::StrContainsIgnoreCase(value("description"), "detr")
                           : value("head") == "RTDETRDecoder";
  // An export that holds its own NMS gives the same rows.
  metadata.end_to_end |= absl::StrContains(value("args"), "'nms': True");
  // YOLOv10 is older than the end2end key. Ultralytics tells it by its shape too.
  const Dims& head = model.outputs().front().shape;
  metadata.end_to_end |= metadata.task == "detect" && head.size() == 3 && head[2] == 6;
  return metadata;
}

// Older clients evaluate this, so it is written anew and holds none of the file's text unquoted.
std::string ClientMetadata(const Metadata& metadata) {
  const auto truth = [](bool value) { return value ? "True" : "False"; };
  std::string literal =
      absl::StrCat("{'task': '", absl::CHexEscape(metadata.task),
                   "', 'batch': 1, 'stride': ", metadata.stride.front(),
                   ", 'channels': ", metadata.channels, ", 'imgsz': [",
                   absl::StrJoin(metadata.size, ", "), "], 'end2end': ", truth(metadata.end_to_end),
                   ", 'args': {'nms': False, 'dynamic': ", truth(metadata.dynamic), "}, ");
  if (!metadata.keypoints.empty()) {
    absl::StrAppend(&literal, "'kpt_shape': [", absl::StrJoin(metadata.keypoints, ", "), "], ");
  }
  literal += "'names': {";
  for (size_t i = 0; i < metadata.names.size(); ++i) {
    absl::StrAppend(&literal, i > 0 ? ", " : "", i, ": '",
                    absl::Utf8SafeCHexEscape(metadata.names[i]), "'");
  }
  return literal + "}}";
}

void SetYoloHead(const Metadata& metadata, const onnx::Model& model, settings::Model& settings) {
  settings.set_preset(metadata.end_to_end ? "yolo26" : "yolov8");
  // Only a dynamic export can do with less padding.
  settings.mutable_frames()->set_size_multiple(metadata.stride.front());
  settings::Detect& detect = *settings.mutable_detect();
  if (metadata.task == "pose" && metadata.keypoints.size() == 2) {
    detect.set_keypoints(metadata.keypoints[0]);
    detect.set_keypoint_values(metadata.keypoints[1]);
  }
  // With its channels also named as unused, `masks: false` gives the boxes alone.
  if (metadata.task == "segment" && model.outputs().back().shape.size() == 4) {
    detect.set_masks(true);
    detect.set_unused_channels(static_cast<int>(model.outputs().back().shape[1]));
  }
  if (metadata.task == "obb") detect.set_oriented(true);
}

// False for a task that has no answer.
bool SetTask(const Metadata& metadata, const onnx::Model& model, settings::Model& settings) {
  using settings::Frames;
  const std::string& task = metadata.task;
  Frames frames;
  frames.add_std(255);
  frames.set_interpolation(Frames::OPENCV_LINEAR);
  if (task == "classify") {
    frames.set_fit(metadata.size[0] == metadata.size[1] ? Frames::CENTRE_CROP : Frames::STRETCH);
    frames.clear_interpolation();
    settings.mutable_classify();
  } else if (task == "semantic") {
    frames.set_fit(Frames::LETTERBOX_CENTRED);
    frames.set_pad(kPadLevel);
    frames.set_size_multiple(metadata.stride.front());
    settings.mutable_segment()->set_rounds_down(true);
  } else if (task == "depth") {
    settings.mutable_dense()->set_align_corners(true);
  } else if (task == "detect" && metadata.is_rtdetr) {
    settings.mutable_detect()->set_head(settings::Detect::RTDETR);
    settings.mutable_detect()->set_clip_boxes(false);
  } else if (task == "detect" || task == "pose" || task == "segment" || task == "obb") {
    SetYoloHead(metadata, model, settings);
    return true;
  } else {
    return false;
  }
  *settings.mutable_frames() = frames;
  return true;
}

}  // namespace

UltralyticsExport ReadUltralyticsExport(const onnx::Model& model) {
  const Metadata metadata = ReadMetadata(model);
  if (metadata.stride.empty()) return {};
  UltralyticsExport result{.names = metadata.names};
  // YOLOv5's own exports stop at the names.
  if (metadata.task.empty() || metadata.size.size() != 2) return result;

  settings::Model& settings = result.settings;
  (*settings.mutable_parameters())["metadata"].set_string_value(ClientMetadata(metadata));
  if (!SetTask(metadata, model, settings)) return result;
  settings.mutable_frames()->set_height(metadata.size[0]);
  settings.mutable_frames()->set_width(metadata.size[1]);
  return result;
}

}  // namespace convlane::models
