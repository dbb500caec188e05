#include "server/answers/pixel_answerer.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/status/status_macros.h"
#include "kernels/ops/arithmetic.h"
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

absl::StatusOr<OutputLayout> OutputLayout::Of(const Trial& trial, int output) {
  const TensorType& type = trial.outputs[output].type();
  if (type.rank() != 3 && type.rank() != 4) {
    return Invalid("the network's output ", Quoted(trial.names[output]), " is ", ToString(type),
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

absl::StatusOr<Shown> ShownOf(const Seen& seen, const Tensor& result) {
  const Dims& shape = result.shape();
  const Placement& placement = seen.frames.front().placement;
  const Extent rows = ExtentOf(placement.y, seen.input_height, shape[1]);
  const Extent columns = ExtentOf(placement.x, seen.input_width, shape[2]);
  ASSIGN_OR_RETURN(const TensorType type,
                   TensorType::Make(result.dtype(),
                                    {std::ssize(seen.frames), rows.size, columns.size, shape[3]}));
  return Shown{type == result.type() ? result : Cropped(result, type, rows.begin, columns.begin),
               rows, columns};
}

WireTensor RegionOf(const Seen& seen, const Shown& shown) {
  const auto& [pixels, rows, columns] = shown;
  std::vector<float> regions;
  for (size_t frame = 0; frame < seen.frames.size(); ++frame) {
    for (const double edge :
         {columns.frame_begin, rows.frame_begin, columns.frame_end, rows.frame_end}) {
      regions.push_back(static_cast<float>(edge));
    }
  }
  return ForEachFrame("region", seen, Tensor::Floats({std::ssize(regions)}, regions), {4});
}

absl::Status PixelAnswerer::AddPixels(Graph& graph, Value output) const {
  ASSIGN_OR_RETURN(const Value values, layout_.ToNhwc(graph, output));
  ASSIGN_OR_RETURN(const Value levels, AddLevels(graph, values));
  ASSIGN_OR_RETURN(const Value pixels, graph.Apply(Copy{}, {levels}, dtype_));
  graph.AddOutput("pixels", pixels);
  ASSIGN_OR_RETURN(const Value highest, graph.Apply(Reduce{Reduction::kMax, {2, 3}}, {values}));
  return AddOutputAs(graph, "highest", highest, DType::kFloat32);
}

absl::StatusOr<Shown> PixelAnswerer::PixelsOf(const Seen& seen, std::span<const Tensor> results) {
  RETURN_IF_ERROR(CheckFinite(seen, results[1]));
  return ShownOf(seen, results[0]);
}

}  // namespace convlane::models
