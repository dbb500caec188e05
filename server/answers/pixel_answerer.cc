#include "server/answers/pixel_answerer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/status/status_macros.h"
#include "kernels/ops/arithmetic.h"
#include "server/request/tensors.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

using graph::Graph;
using graph::Value;

Extent ExtentOf(const AxisPlacement& axis, int input_size, int64_t output_size) {
  const int64_t begin = axis.begin * output_size / input_size;
  const int64_t end = CeilDiv(axis.end * output_size, input_size);
  const auto in_frame = [&](int64_t edge) {
    const double in_input =
        static_cast<double>(edge * input_size) / static_cast<double>(output_size);
    return (axis.first_centre - 0.5 + in_input - axis.begin) * axis.exact_step;
  };
  return {begin, end - begin, in_frame(begin), in_frame(end)};
}

Tensor Cropped(const Tensor& full, const TensorType& type, int64_t top, int64_t left) {
  const Dims strides = View::Dense(full.type()).strides;
  const int64_t element_bytes = SizeOf(type.dtype());
  const int64_t row_bytes = type.dim(2) * type.dim(3) * element_bytes;
  Tensor cropped(type);
  std::byte* to = cropped.mutable_bytes().data();
  for (int64_t frame = 0; frame < type.dim(0); ++frame) {
    for (int64_t y = top; y < top + type.dim(1); ++y) {
      const int64_t first = frame * strides[0] + y * strides[1] + left * strides[2];
      to = std::copy_n(&full.bytes()[first * element_bytes], row_bytes, to);
    }
  }
  return cropped;
}

}  // namespace

absl::StatusOr<OutputLayout> OutputLayout::Of(const Trial& trial) {
  const TensorType& type = trial.outputs.front().type();
  if (type.rank() != 3 && type.rank() != 4) {
    return Invalid("the network's first output is ", ToString(type),
                   "; it must have a height and a width");
  }
  if (type.rank() == 3) return OutputLayout{};
  // Converters often change the input's layout alone. Then only the other has its proportions.
  const auto has_proportions = [&](bool last) {
    const int64_t height = trial.prepare.height;
    const int64_t width = trial.prepare.width;
    const int rows = last ? 1 : 2;
    return std::abs(type.dim(rows) * width - type.dim(rows + 1) * height) <= width + height;
  };
  bool last = trial.channels_last;
  if (!has_proportions(last) && has_proportions(!last)) last = !last;
  return OutputLayout{last, type.dim(last ? 3 : 1)};
}

absl::StatusOr<Value> OutputLayout::ToNhwc(Graph& graph, Value output) const {
  const Dims shape = graph.type(output).shape();
  if (shape.size() == 3) return graph.Reshaped(output, {shape[0], shape[1], shape[2], 1});
  return channels_last ? output : graph.Transposed(output, {0, 2, 3, 1});
}

absl::Status PixelAnswerer::AddOutputs(Graph& graph, Value /*table*/, const PrepareFrame& /*input*/,
                                       std::span<const Value> network_outputs) const {
  ASSIGN_OR_RETURN(const Value values, layout_.ToNhwc(graph, network_outputs[0]));
  ASSIGN_OR_RETURN(const Value levels, AddLevels(graph, values));
  ASSIGN_OR_RETURN(const Value pixels, graph.Apply(Copy{}, {levels}, dtype_));
  graph.AddOutput("pixels", pixels);
  ASSIGN_OR_RETURN(Value highest, graph.Apply(Reduce{Reduction::kMax, {2, 3}}, {values}));
  ASSIGN_OR_RETURN(highest, graph.Converted(highest, DType::kFloat32));
  graph.AddOutput("highest", highest);
  return absl::OkStatus();
}

absl::StatusOr<PixelAnswerer::Shown> PixelAnswerer::ShownOf(const Seen& seen,
                                                            std::span<const Tensor> results) {
  const int64_t frames = std::ssize(seen.frames);
  const Tensor& full = results[0];
  const Dims& shape = full.shape();
  for (int64_t row = 0; row < frames * shape[1]; ++row) {
    if (!std::isfinite(results[1].values<float>()[row])) return NonFinite(row / shape[1]);
  }
  const Placement& placement = seen.frames.front().placement;
  const Extent rows = ExtentOf(placement.y, seen.input_height, shape[1]);
  const Extent columns = ExtentOf(placement.x, seen.input_width, shape[2]);
  ASSIGN_OR_RETURN(const TensorType type,
                   TensorType::Make(full.dtype(), {frames, rows.size, columns.size, shape[3]}));
  return Shown{type == full.type() ? full : Cropped(full, type, rows.begin, columns.begin), rows,
               columns};
}

WireTensor PixelAnswerer::ForEachFrame(std::string name, const Seen& seen, const Tensor& values,
                                       Dims shape) {
  if (seen.has_batch_axis) shape.insert(shape.begin(), std::ssize(seen.frames));
  return ToWire(std::move(name), values.Reshaped(shape));
}

}  // namespace convlane::models
