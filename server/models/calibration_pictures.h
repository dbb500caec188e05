// A model's calibration pictures, as its network sees them.
#pragma once

#include <filesystem>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "server/engine/plan.h"
#include "server/frames/frame_fitting.h"

namespace convlane::models {

// For one thread, and a back end that runs on the host.
class PictureReader {
 public:
  static absl::StatusOr<PictureReader> Make(const onnx::Model& model, const FrameFitting& fitting,
                                            const Backend& backend);

  const TensorType& type() const { return type_; }
  // The network's first input, as for a request with that file.
  absl::StatusOr<Tensor> Read(const std::filesystem::path& file);

 private:
  PictureReader(const FrameFitting& fitting, TensorType type, std::unique_ptr<engine::Plan> plan)
      : fitting_(fitting), type_(std::move(type)), plan_(std::move(plan)) {}

  FrameFitting fitting_;
  TensorType type_;
  std::unique_ptr<engine::Plan> plan_;
};

}  // namespace convlane::models
