// How frames become a network's input, from its `frames` settings.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "kernels/ops/frame_row.h"
#include "kernels/ops/tensor.h"
#include "kernels/ops/vision.h"
#include "server/models/settings.h"
#include "server/onnx/model.h"

namespace convlane::models {

class FrameFitting {
 public:
  // Refuses settings that contradict the network's input.
  static absl::StatusOr<FrameFitting> Make(const onnx::Model& model, const Settings& settings);

  bool channels_last() const { return channels_last_; }
  // If not, the network's input takes each frame's size.
  bool has_fixed_size() const { return fit_ != Fit::kPad; }

  PrepareFrame OpFor(const FrameFormat& frame) const;
  Placement PlacementOf(const FrameFormat& frame) const;
  std::string Describe() const;  // "BGR 416x416, letterbox top left"

  // The network's input, of `dtype`, for `frames` copies of a test picture of `op`'s size.
  absl::StatusOr<Tensor> TestInput(const PrepareFrame& op, DType dtype, int64_t frames) const;

 private:
  FrameFitting() = default;

  absl::Status ReadSize(const Dims& input, const Settings& settings);
  absl::Status ReadLevels(const settings::Frames& spec, int64_t channels);

  PrepareFrame op_;
  Fit fit_ = Fit::kStretch;
  double crop_fraction_ = 1;
  int size_multiple_ = 1;
  bool channels_last_ = false;
};

}  // namespace convlane::models
