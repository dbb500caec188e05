// How frames become a network's input, from its `frames` settings.
#pragma once

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/ops/tensor.h"
#include "kernels/ops/vision/frame_placement.h"
#include "kernels/ops/vision/frame_row.h"
#include "kernels/ops/vision/prepare_frame.h"
#include "server/onnx/model.h"
#include "server/settings/settings.h"

namespace convlane::models {

class FrameFitting {
 public:
  // Refuses settings that contradict the network's input.
  static absl::StatusOr<FrameFitting> Make(const onnx::Model& model, const Settings& settings);

  bool channels_last() const { return channels_last_; }
  // If not, the network's input takes each frame's size.
  bool resizes() const { return rule_.fit != Fit::kPad; }
  ImageSize target() const { return rule_.target; }  // Zero unless it resizes.
  bool has_one_size() const { return !FollowsTheFrame(rule_.fit) && rule_.size_multiple == 0; }
  // Whether it is worth tuning a plan for each size of input.
  bool has_few_sizes() const { return !FollowsTheFrame(rule_.fit) || rule_.fit == Fit::kTextLine; }

  // The input that the model is tried and warmed with.
  PrepareFrame TypicalOp() const;
  bool IsTypical(const PrepareFrame& op) const;
  // The input that the frames of one request share.
  PrepareFrame OpFor(std::span<const FrameFormat> frames) const;
  Placement PlacementOf(const FrameFormat& frame, const PrepareFrame& op) const;
  std::string Describe() const;  // "BGR 416x416, letterbox top left"

  // The network's input, of `dtype`, for `frames` copies of a test picture of `op`'s size.
  absl::StatusOr<Tensor> TestInput(const PrepareFrame& op, DType dtype, int64_t frames) const;

 private:
  FrameFitting() = default;

  absl::Status ReadSize(const Dims& input, const Settings& settings);
  void ReadInterpolation(const settings::Model& values);
  absl::Status ReadLevels(const settings::Frames& spec, int64_t channels);

  PrepareFrame WithSize(ImageSize size) const;

  PrepareFrame op_;
  FitRule rule_;
  bool channels_last_ = false;
  bool height_gain_ = false;
};

// A network's input, of `dtype`, from a table of frames.
absl::StatusOr<graph::Value> AddPreparedFrames(graph::Graph& graph, graph::Value table,
                                               const PrepareFrame& prepare, DType dtype,
                                               bool channels_last);

}  // namespace convlane::models
