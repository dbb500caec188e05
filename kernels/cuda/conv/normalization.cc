#include "kernels/cuda/conv/normalization.h"

#include <variant>

#include "kernels/cuda/common/views.h"

namespace convlane::cuda::conv {
namespace {

// In the views that are parted.
enum Slot : uint8_t { kX, kY, kScale, kShift };

// Whether it is a whole constant that is the same for every row.
bool IsByChannel(const Buffer& buffer, const View& row, const View& rows) {
  if (!buffer.constant || row.dtype != DType::kFloat32 || row.offset != 0) return false;
  if (rows.elements() > 1 && rows.strides[0] != 0) return false;
  const int64_t values = buffer.constant->type().elements();
  return values == 1 || (values == row.elements() && row.strides[0] == 1);
}

}  // namespace

std::optional<Problem> AfterNormalization(Problem problem, const Step& step,
                                          const Program& program) {
  const auto* op = std::get_if<Normalize>(&step.op());
  if (op == nullptr || step.input().view.dtype != problem.dtype()) return std::nullopt;
  const auto [row, rows] = Part(
      {step.input().view, step.output().view, step.input(1).view, step.input(2).view}, op->axes);
  const int scale = step.input(1).buffer;
  const int shift = step.input(2).buffer;
  if (row[kX].shape != Dims{problem.in_channels()} || row[kX].strides[0] != 1 ||
      row[kY].strides[0] != 1 || rows[kX].rank() != 1 ||
      !IsByChannel(program.buffers[scale], row[kScale], rows[kScale]) ||
      !IsByChannel(program.buffers[shift], row[kShift], rows[kShift])) {
    return std::nullopt;
  }

  // Each distance in the result must be whole rows, which are as many rows in the input.
  const bool one_row = rows[kY].elements() == 1;
  const int64_t from = one_row ? problem.in_channels() : rows[kY].strides[0];
  const int64_t to = one_row ? 0 : rows[kX].strides[0];
  View& view = problem.input.view;
  bool whole_rows = view.strides[1] == 1;
  const auto in_input = [&](int64_t distance) {
    whole_rows &= distance % from == 0;
    return distance / from * to;
  };
  view.offset = row[kX].offset + in_input(view.offset - row[kY].offset);
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (axis != 1 && view.shape[axis] > 1) view.strides[axis] = in_input(view.strides[axis]);
  }
  if (!whole_rows) return std::nullopt;
  problem.input.buffer = step.input().buffer;
  problem.normalization = {.epsilon = op->epsilon, .scale = scale, .shift = shift};
  problem.op.weight_exponent = 0;  // The packing finds its own.
  return problem;
}

}  // namespace convlane::cuda::conv
