// Reads a model's settings, and fills them in from its preset and from what its exporter left.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/settings.pb.h"
#include "server/onnx/model.h"
#include "server/settings/files.h"
#include "server/settings/folder.h"
#include "server/settings/hub_config.h"

namespace convlane::models {

using Labels = std::vector<std::string>;

struct Settings {
  // With the preset's values, and with what Triton's fields say of precision and back end.
  settings::Model values;
  Labels labels;
  std::map<std::string, Labels> output_labels;  // From Triton's label_filename, by output.
  std::vector<std::string> ignored;             // What the file says that has no effect here.
  std::map<int64_t, HubConfig> hub_configs;     // By version, until WithMetadata has applied one.
  std::string why_no_frames;                    // Though its exporter's files describe them.
  std::vector<std::filesystem::path> calibration_pictures;

  bool has_task() const { return values.task_case() != settings::Model::TASK_NOT_SET; }
};

// A missing file gives the defaults. An unknown field is an error in NAME.pbtxt, and is ignored in
// Triton's config.pbtxt. Notes each file in `files` before reading it.
absl::StatusOr<Settings> ReadSettings(const Location& location, FileStamps& files);

// The ONNX file of each version that the settings' policy selects.
absl::StatusOr<std::map<int64_t, std::filesystem::path>> SelectVersions(const Location& location,
                                                                        const Settings& settings);

// `settings`, over what an Ultralytics export says of itself, or the JSON files beside a version.
absl::StatusOr<Settings> WithMetadata(Settings settings, int64_t version, const onnx::Model& model);

// One value for each channel, from a setting that may give none or one for all.
absl::StatusOr<std::vector<float>> PerChannel(std::string_view field, std::span<const float> values,
                                              int channels, float otherwise);

}  // namespace convlane::models
