// What the config.json and preprocessor_config.json of transformers or timm say of a network.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "proto/settings.pb.h"
#include "server/onnx/model.h"
#include "server/settings/files.h"

namespace convlane::models {

// Empty if there are no such files.
struct HubConfig {
  settings::Model settings;  // `frames`, and a task or the preset that holds it.
  std::vector<std::string> labels;
  // The length of the vector before the classifier, where that tells the two apart.
  std::optional<double> feature_count;
  // Why `settings` would not give the library's answers.
  std::vector<std::string> obstacles;
  std::vector<std::string> ignored;
  absl::Status damage;  // The files are plainly meant for the network, but cannot be read.
};

// `network` is an ONNX file, or the folder of a version. Notes each file in `files` before it reads
// it.
HubConfig ReadHubConfig(const std::filesystem::path& network, FileStamps& files);

// An export may have another size than its checkpoint, or lack its head. Then the export is right.
HubConfig FittedTo(HubConfig config, const onnx::Model& model);

}  // namespace convlane::models
