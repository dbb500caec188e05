#include "server/frames/further_inputs.h"

#include <span>
#include <string_view>

#include "absl/status/status_macros.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

// The width and height by which the exports of RT-DETR, D-FINE and DEIM scale their boxes.
constexpr std::string_view kSizes = "orig_target_sizes";
// Which pixels transformers' detectors attend to. Their boxes are fractions of those pixels.
constexpr std::string_view kPixelMask = "pixel_mask";

std::span<const onnx::Port> FurtherInputs(const onnx::Model& model) {
  return std::span(model.inputs()).subspan(1);
}

// A tensor of `shape` whose elements repeat `pattern`.
absl::StatusOr<Tensor> Repeating(const Dims& pattern, DType dtype, const Dims& shape) {
  ASSIGN_OR_RETURN(const TensorType type, TensorType::Make(dtype, shape));
  Tensor tensor(type);
  VisitDType(dtype, [&]<class T>(T) {
    size_t i = 0;
    for (T& value : tensor.mutable_values<T>()) {
      value = static_cast<T>(static_cast<float>(pattern[i++ % pattern.size()]));
    }
  });
  return tensor;
}

Dims PatternOf(const onnx::Port& port, const PrepareFrame& op) {
  return port.name == kSizes ? Dims{op.width, op.height} : Dims{1};
}

Dims ShapeOf(const onnx::Port& port, const PrepareFrame& op, int64_t frames) {
  if (port.name == kSizes) return {frames, 2};
  return {frames, port.shape[1] == onnx::kDynamic ? op.height : port.shape[1],
          port.shape[2] == onnx::kDynamic ? op.width : port.shape[2]};
}

}  // namespace

absl::Status CheckFurtherInputs(const onnx::Model& model) {
  for (const onnx::Port& port : FurtherInputs(model)) {
    const size_t rank = port.shape.size();
    const bool is_known =
        (port.name == kSizes && rank == 2) || (port.name == kPixelMask && rank == 3);
    if (is_known && !port.must_be_constant) continue;
    return Invalid("the network has ", model.inputs().size(), " inputs, and a frame cannot fill ",
                   Quoted(port.name), ", ", ToString(port.shape),
                   "; to take frames, the first must be the picture, and ", "the others ", kSizes,
                   " [N, 2] or ", kPixelMask, " [N, H, W]");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<graph::Value>> WithFurtherInputs(const onnx::Model& model,
                                                            const PrepareFrame& op,
                                                            graph::Graph& graph,
                                                            graph::Value picture) {
  std::vector inputs = {picture};
  for (const onnx::Port& port : FurtherInputs(model)) {
    const Dims pattern = PatternOf(port, op);
    ASSIGN_OR_RETURN(const Tensor row, Repeating(pattern, port.dtype, {std::ssize(pattern)}));
    ASSIGN_OR_RETURN(
        inputs.emplace_back(),
        graph.BroadcastTo(graph.AddDerived(row), ShapeOf(port, op, graph.type(picture).dim(0))));
  }
  return inputs;
}

absl::StatusOr<std::vector<Tensor>> WithFurtherInputs(const onnx::Model& model,
                                                      const PrepareFrame& op,
                                                      const Tensor& picture) {
  std::vector inputs = {picture};
  for (const onnx::Port& port : FurtherInputs(model)) {
    ASSIGN_OR_RETURN(const Tensor input, Repeating(PatternOf(port, op), port.dtype,
                                                   ShapeOf(port, op, picture.shape()[0])));
    inputs.push_back(input);
  }
  return inputs;
}

}  // namespace convlane::models
