// Operators that select by values, so that their results have a counted axis.
#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "kernels/ops/vision/box_filter.h"
#include "kernels/ops/vision/detect.h"
#include "server/onnx/operator.h"
#include "server/onnx/sizes/places.h"

namespace convlane::onnx {
namespace {

using enum Function;

static_assert(Detect::kMaxCandidates == 4096 && Detect::kMaxDetections == 1024,
              "kTooManyBoxes names them");

Result Whole(Call& call, int64_t number) {
  return call.Scalar(static_cast<double>(number), DType::kInt64);
}

// A result whose count is known needs no counted axis.
Result Counted(Call& call, const Result& result, const CountedAxis& counted) {
  const Tensor* count = call.constant(counted.count);
  if (count == nullptr) {
    call.SetCountedAxis(counted);
    return result;
  }
  if (counted.is_cut) {
    call.guards().Forbid([is_cut = *counted.is_cut](Builder&) { return is_cut; }, kTooManyBoxes);
  }
  return call.Slice(result, counted.axis, 0, count->ToInts()[0]);
}

Result NonZero(Call& call) {
  const Dims shape = call.shape(call.input());
  if (shape.empty()) return Unsupported("a scalar is not supported; give it an axis");
  const int64_t size = Product(shape);
  if (size == 0) return call.Filled(DType::kInt64, {std::ssize(shape), 0}, 0);
  const DType dtype = call.dtype(call.input());
  const Result is_set =
      dtype == DType::kBool
          ? call.input()
          : call.Map(kNot, {call.Map(kEqual, {call.input(), call.Scalar(0, dtype)})});
  ASSIGN_OR_RETURN(const Places places, Places::Of(call, is_set));
  std::vector<Result> rows;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    Result row = call.Reshape(places.indices, {1, size});
    const int64_t stride = Product(Part(shape, axis + 1));
    if (stride > 1) row = call.Map(kDiv, {row, Whole(call, stride)});
    rows.push_back(axis > 0 ? call.Map(kMod, {row, Whole(call, shape[axis])}) : row);
  }
  return Counted(call, call.Concat(rows, 0), {.axis = 1, .count = places.count});
}

// FP32 [lists, slots, 4], as the lesser and then the greater corner of each box.
Result OrderedCorners(Call& call, const Result& boxes) {
  Result first = call.Slice(boxes, 2, 0, 2);
  Result second = call.Slice(boxes, 2, 2, 2);
  if (call.Int("center_point_box") != 0) {
    const Result centre = first;
    first = call.Map(kMulAdd, {second, call.Scalar(-0.5), centre});
    second = call.Map(kMulAdd, {second, call.Scalar(0.5), centre});
  }
  return call.Concat({call.Map(kMin, {first, second}), call.Map(kMax, {first, second})}, 2);
}

// Runs SelectBoxes on lists of boxes that are sorted already. Those that pass come first in each.
Result Select(Call& call, const SelectBoxes& op, float iou_threshold, Value passes, Value corners) {
  const int64_t lists = call.dim(passes, 0);
  const int64_t slots = call.dim(passes, 1);
  std::vector<int64_t> row(kFrameRowWords);
  row.push_back(std::bit_cast<int64_t>(BoxFilter{.iou_threshold = iou_threshold}));
  const Result table = call.Broadcast(call.Constant(Tensor::Ints({1, std::ssize(row)}, row)),
                                      {lists, std::ssize(row)});
  const Result zero = call.Scalar(0, DType::kInt32);
  // The bits of falling scores below 1.
  const Result falling = call.Map(
      kSub, {call.Scalar(std::bit_cast<int32_t>(1.0F), DType::kInt32), call.Positions({slots})});
  const int64_t spare = RoundUp(slots, Detect::kSlotMultiple) - slots;
  const Result ranks = call.Concat(
      {call.Map(kWhere, {passes, falling, zero}), call.Broadcast(zero, {lists, spare})}, 1);
  const Result boxes =
      call.Concat({corners, call.Filled(DType::kFloat32, {lists, spare, 4}, 0)}, 1);
  std::vector<Value> inputs;
  for (const Result& input : {table, ranks, boxes, call.Broadcast(zero, {lists, slots + spare})}) {
    ASSIGN_OR_RETURN(inputs.emplace_back(), input);
  }
  return call.graph().Apply(op, std::move(inputs));
}

// Each class of each picture is a list of its own, which is sorted and then suppressed.
Result NonMaxSuppression(Call& call) {
  const Dims shape = call.shape(call.input(1));  // [pictures, classes, boxes]
  if (shape.size() != 3 || !IsFloat(call.dtype(call.input(0))) ||
      !IsFloat(call.dtype(call.input(1)))) {
    return Invalid("the boxes and the scores must be floats with three axes");
  }
  RETURN_IF_ERROR(call.CheckShape(0, {shape[0], shape[2], 4}));
  for (const int index : {2, 3, 4}) {
    if (!call.has_input(index) || call.elements(call.input(index)) == 1) continue;
    return Invalid("input ", index, " is not a scalar");
  }
  const int64_t most = call.has_input(2) ? std::min(call.InputInts(2)[0], shape[2]) : 0;
  const float iou_threshold = call.has_input(3) ? call.InputFloats(3)[0] : 0;
  RETURN_IF_ERROR(CheckRange("iou_threshold", iou_threshold, 0, 1));
  if (most <= 0 || Product(shape) == 0) return call.Filled(DType::kInt64, {0, 3}, 0);

  const int64_t lists = shape[0] * shape[1];
  // One slot more than SelectBoxes takes shows whether there were more.
  const int64_t slots = std::min<int64_t>(shape[2], Detect::kMaxCandidates + 1);
  const Result scores =
      call.Reshape(call.Convert(call.input(1), DType::kFloat32), {lists, shape[2]});
  const Result lowest = call.Scalar(-INFINITY);
  const Result threshold =
      call.has_input(4) ? call.Reshape(call.Convert(call.input(4), DType::kFloat32), {}) : lowest;
  const Result is_above = call.Map(kLess, {threshold, scores});
  const Result order = BestIndices(call, call.Map(kWhere, {is_above, scores, lowest}), slots);
  ASSIGN_OR_RETURN(const Value passes, call.Apply(Gather{.axis = 1}, {is_above, order}));
  const Result sorted = call.Apply(
      Gather{.axis = 1}, {call.Convert(call.input(0), DType::kFloat32),
                          call.Broadcast(call.Reshape(order, {shape[0], shape[1] * slots, 1}),
                                         {shape[0], shape[1] * slots, 4})});
  ASSIGN_OR_RETURN(const Value corners,
                   OrderedCorners(call, call.Reshape(sorted, {lists, slots, 4})));

  const auto kept = static_cast<int>(std::min<int64_t>(most, Detect::kMaxDetections));
  const Result chosen = call.Convert(Select(call, {.class_agnostic = true, .max_detections = kept},
                                            iou_threshold, passes, corners),
                                     DType::kInt64);
  const Result counts = call.Slice(chosen, 1, Detect::kCount, 1);
  const Result indices =
      call.Apply(Gather{.axis = 1}, {order, call.Slice(chosen, 1, SelectBoxes::kFirstSlot, kept)});
  const Result list = call.Positions({lists, 1}, DType::kInt64);
  std::vector<Result> columns = {call.Map(kDiv, {list, Whole(call, shape[1])}),
                                 call.Map(kMod, {list, Whole(call, shape[1])}), indices};
  for (Result& column : columns) {
    column = call.Reshape(call.Broadcast(column, {lists, kept}), {lists * kept, 1});
  }
  const Result rows = call.Concat(columns, 1);

  CountedAxis counted;
  if (most > kept || shape[2] > Detect::kMaxCandidates) {
    const Result is_truncated =
        call.Map(kLess, {Whole(call, 0), call.Slice(chosen, 1, Detect::kTruncated, 1)});
    const Result is_cut =
        call.Map(kAnd, {is_truncated, call.Map(kLess, {counts, Whole(call, most)})});
    ASSIGN_OR_RETURN(counted.is_cut, call.Reshape(call.Reduce(is_cut, Reduction::kMax, {0}), {}));
  }
  if (lists == 1) {
    ASSIGN_OR_RETURN(counted.count, call.Reshape(counts, {}));
    return Counted(call, rows, counted);
  }
  // A list that was cut would leave a gap among the rows, so no later Slice can make up for it.
  if (const std::optional<Value> is_cut = std::exchange(counted.is_cut, std::nullopt)) {
    call.guards().Forbid([=](Builder&) { return *is_cut; }, kTooManyBoxes);
  }
  ASSIGN_OR_RETURN(
      const Places places,
      Places::Of(call, call.Map(kLess, {call.Positions({kept}, DType::kInt64), counts})));
  counted.count = places.count;
  return Counted(call, call.Take(rows, 0, places.indices), counted);
}

constexpr Operator kOperators[] = {
    {"NonMaxSuppression", NonMaxSuppression, "xx|kkx", "center_point_box:0|1"},
    {"NonZero", NonZero, "x"},
};

}  // namespace

std::span<const Operator> SelectionOperators() { return kOperators; }

}  // namespace convlane::onnx
