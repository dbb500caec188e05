// Reads a model's files. They are copied, never mapped: users overwrite them in place.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "server/onnx/model.h"

namespace convlane::onnx {

// A whole file, of a size that protobuf can parse.
absl::StatusOr<std::string> ReadMessage(const std::filesystem::path& path);

// Where a model says that a tensor's bytes are.
struct ExternalData {
  std::string location;  // From the model's folder.
  int64_t offset = 0;
  std::optional<int64_t> length;
};

class ModelFiles {
 public:
  ModelFiles(std::filesystem::path model, FileObserver before_reading)
      : model_(std::move(model)), before_reading_(std::move(before_reading)) {}

  // The `size` bytes there. Refuses a location that leads out of the model's folder.
  absl::StatusOr<std::string> ReadExternal(const ExternalData& data, int64_t size);

 private:
  absl::StatusOr<std::filesystem::path> Resolve(const std::string& location);

  std::filesystem::path model_;
  FileObserver before_reading_;
  std::set<std::string> announced_;
};

}  // namespace convlane::onnx
