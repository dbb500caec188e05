// Works out how to read a detector's outputs, and refuses a reading that they contradict.
#pragma once

#include <functional>
#include <span>

#include "absl/status/statusor.h"
#include "kernels/ops/vision/detect.h"
#include "kernels/ops/vision/prepare_frame.h"
#include "server/answers/answerer.h"
#include "server/graph/graph.h"
#include "server/onnx/builder.h"

namespace convlane::models {

struct DetectorHead {
  using Outputs = std::span<const graph::Value>;

  Detect op;
  // Makes the head, FP32 [N, anchors, channels], from the outputs for an input of that size.
  std::function<onnx::Result(onnx::Builder&, const PrepareFrame&, Outputs)> assemble;

  Detect OpFor(const PrepareFrame& input) const;  // With the grids of an input of that size.
};

absl::StatusOr<DetectorHead> ReadDetectorHead(const Settings& settings, const Trial& trial);

}  // namespace convlane::models
