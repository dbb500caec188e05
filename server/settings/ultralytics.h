// What an Ultralytics export says of itself in its ONNX metadata.
#pragma once

#include <string>
#include <vector>

#include "proto/settings.pb.h"
#include "server/onnx/model.h"

namespace convlane::models {

// Empty for any other model.
struct UltralyticsExport {
  std::vector<std::string> names;
  // Those that serve frames as Ultralytics' own code does, where the task is one that we decode,
  // and the `metadata` parameter that its Triton client reads.
  settings::Model settings;
};

UltralyticsExport ReadUltralyticsExport(const onnx::Model& model);

}  // namespace convlane::models
