// Operators that make constants, or give a tensor's elements another shape.
#include <algorithm>
#include <cmath>

#include "server/onnx/operator.h"

namespace convlane::onnx {
namespace {

Value IntList(Call& call, const Dims& values) {
  return call.Constant(Tensor::Ints({std::ssize(values)}, values));
}

Result Constant(Call& call) {
  if (const auto* value = call.Find<Tensor>("value")) return call.graph().AddConstant(*value);
  if (const auto* value = call.Find<float>("value_float")) return call.Scalar(*value);
  if (const auto* values = call.Find<Dims>("value_ints")) return IntList(call, *values);
  if (const auto* value = call.Find<int64_t>("value_int")) {
    return call.Constant(Tensor::Ints({}, {value, 1}));
  }
  if (const auto* values = call.Find<std::vector<float>>("value_floats")) {
    return call.graph().AddConstant(Tensor::Floats({std::ssize(*values)}, *values));
  }
  return Invalid("it has no value");
}

Result ConstantOfShape(Call& call) {
  const auto* value = call.Find<Tensor>("value");
  return call.Broadcast(value == nullptr ? call.Scalar(0) : call.Reshape(call.Constant(*value), {}),
                        call.InputInts(0));
}

Result Range(Call& call) {
  const DType dtype = call.dtype(call.input());
  long double bounds[3];  // Start, limit and delta. This type holds any float or integer exactly.
  for (const int index : {0, 1, 2}) {
    if (call.elements(call.input(index)) != 1) return Invalid("input ", index, " is not a scalar");
    bounds[index] = IsFloat(dtype) ? static_cast<long double>(call.InputFloats(index)[0])
                                   : call.InputInts(index)[0];
  }
  const auto [start, limit, delta] = bounds;
  if (delta == 0) return Invalid("delta is 0");
  long double steps = (limit - start) / delta;
  if (IsFloat(dtype)) steps = static_cast<float>(steps);  // So that 0.3 / 0.1 is 3.
  steps = std::ceil(std::max(steps, 0.0L));
  RETURN_IF_ERROR(call.tables().Spend(static_cast<double>(steps)));
  const auto count = static_cast<int64_t>(steps);
  const DType wide = IsFloat(dtype) ? DType::kFloat32 : DType::kInt64;
  const auto scalar = [&](int index) {
    return call.Reshape(call.Convert(call.input(index), wide), {});
  };
  const Result positions = call.Convert(IntList(call, Iota(0, count)), wide);
  return call.Convert(call.Map(Function::kMulAdd, {positions, scalar(2), scalar(0)}), dtype);
}

Result Shape(Call& call) {
  const Dims shape = call.shape(call.input());
  const auto position = [&](int64_t at) { return at < 0 ? at + std::ssize(shape) : at; };
  return IntList(call,
                 Part(shape, position(call.Int("start")), position(call.Int("end", INT64_MAX))));
}

Result Size(Call& call) {
  return call.Scalar(static_cast<double>(call.elements(call.input())), DType::kInt64);
}

Result Reshape(Call& call) {
  const Dims from = call.shape(call.input());
  Dims to = call.InputInts(1);
  if (call.Int("allowzero") == 0) {
    for (size_t axis = 0; axis < std::min(from.size(), to.size()); ++axis) {
      if (to[axis] == 0) to[axis] = from[axis];
    }
  }
  if (const auto open = std::ranges::find(to, -1); open != to.end()) {
    *open = 1;
    ASSIGN_OR_RETURN(const TensorType rest, TensorType::Make(DType::kBool, to));
    if (rest.elements() == 0 || Product(from) % rest.elements() != 0) {
      return Invalid("the shape ", ToString(from), " cannot become ", ToString(call.InputInts(1)));
    }
    *open = Product(from) / rest.elements();
  }
  return call.Reshape(call.input(), to);
}

Result Flatten(Call& call) {
  const Dims shape = call.shape(call.input());
  int64_t axis = call.Int("axis", 1);
  if (axis != std::ssize(shape)) {
    ASSIGN_OR_RETURN(axis, call.Axis(1));
  }
  return call.Reshape(call.input(), {Product(Part(shape, 0, axis)), Product(Part(shape, axis))});
}

Result Squeeze(Call& call) {
  const Dims from = call.shape(call.input());
  ASSIGN_OR_RETURN(const Dims axes,
                   ResolveAxes(call.InputOrInts(1, "axes"), call.rank(call.input())));
  Dims to;
  for (int axis = 0; axis < std::ssize(from); ++axis) {
    const bool named = std::ranges::count(axes, axis) > 0;
    if (named && from[axis] != 1)
      return Invalid("axis ", axis, " of ", ToString(from), " is not 1");
    if (axes.empty() ? from[axis] != 1 : !named) to.push_back(from[axis]);
  }
  return call.Reshape(call.input(), to);
}

Result Unsqueeze(Call& call) {
  Dims shape = call.shape(call.input());
  Dims axes = call.InputOrInts(1, "axes");
  if (axes.size() > kMaxRank)
    return Invalid("it adds ", axes.size(), " axes; the limit is ", kMaxRank);
  ASSIGN_OR_RETURN(axes, ResolveAxes(axes, static_cast<int>(shape.size() + axes.size())));
  std::ranges::sort(axes);
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return call.Reshape(call.input(), shape);
}

Result Transpose(Call& call) {
  Dims reversed = Iota(0, call.rank(call.input()));
  std::ranges::reverse(reversed);
  ASSIGN_OR_RETURN(const Dims order,
                   ResolveAxes(call.Ints("perm", reversed), call.rank(call.input())));
  return call.Transpose(call.input(), order);
}

Result Expand(Call& call) {
  ASSIGN_OR_RETURN(const Dims shape, CommonShape(call.shape(call.input()), call.InputInts(1)));
  return call.Broadcast(call.input(), shape);
}

Result Tile(Call& call) {
  const Dims repeats = call.InputInts(1);
  Dims shape = call.shape(call.input());
  if (repeats.size() != shape.size()) {
    return Invalid("repeats has ", repeats.size(), " values; the input has ", shape.size(),
                   " axes");
  }
  Value x = call.input();
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (repeats[axis] == 1) continue;
    const auto with_copies = [&](int64_t copies) {
      return Joined({Part(shape, 0, axis), {copies}, Part(shape, axis)});
    };
    ASSIGN_OR_RETURN(x,
                     call.Broadcast(call.Reshape(x, with_copies(1)), with_copies(repeats[axis])));
    shape[axis] *= repeats[axis];
    ASSIGN_OR_RETURN(x, call.Reshape(x, shape));
  }
  return x;
}

absl::StatusOr<int64_t> BlockSize(const Call& call) {
  const int64_t block = call.Int("blocksize");
  const Dims shape = call.shape(call.input());
  if (block >= 1 && block <= INT32_MAX && shape.size() == 4) return block;
  return Invalid("blocksize is ", block, " and the input is ", ToString(shape),
                 "; they must be at least 1 and [N, C, H, W]");
}

Result FromDepth(Call& call) {
  ASSIGN_OR_RETURN(const int64_t block, BlockSize(call));
  return DepthToSpace(call, call.input(), {block, block}, call.String("mode") != "CRD");
}

Result ToDepth(Call& call) {
  ASSIGN_OR_RETURN(const int64_t block, BlockSize(call));
  const Dims shape = call.shape(call.input());
  if (shape[2] % block != 0 || shape[3] % block != 0) {
    return Invalid("blocksize is ", block, "; it must divide the sides of ", ToString(shape));
  }
  const int64_t rows = shape[2] / block;
  const int64_t columns = shape[3] / block;
  const Dims order = call.String("mode") == "CRD" ? Dims{0, 1, 3, 5, 2, 4} : Dims{0, 3, 5, 1, 2, 4};
  ASSIGN_OR_RETURN(const Value blocks,
                   call.Reshape(call.input(), {shape[0], shape[1], rows, block, columns, block}));
  return call.Reshape(call.Transpose(blocks, order),
                      {shape[0], shape[1] * block * block, rows, columns});
}

constexpr Operator kOperators[] = {
    {"Constant", Constant, "",
     "value:tensor value_float:float value_floats:floats value_int:int value_ints:ints"},
    {"ConstantOfShape", ConstantOfShape, "k", "value:tensor"},
    {"DepthToSpace", FromDepth, "x", "blocksize:int mode:DCR|CRD"},
    {"Expand", Expand, "xk"},
    {"Flatten", Flatten, "x", "axis:int"},
    {"Range", Range, "kkk", "stash_type:int"},
    {"Reshape", Reshape, "xk", "allowzero:int"},
    {"Shape", Shape, "t", "start:int end:int"},
    {"Size", Size, "t"},
    {"SpaceToDepth", ToDepth, "x", "blocksize:int mode:DCR|CRD"},
    {"Squeeze", Squeeze, "x|k", "axes:ints"},
    {"Tile", Tile, "xk"},
    {"Transpose", Transpose, "x", "perm:ints"},
    {"Unsqueeze", Unsqueeze, "x|k", "axes:ints"},
};

}  // namespace

Result DepthToSpace(Builder& builder, const Result& x, const Dims& blocks, bool blocks_outermost) {
  if (!x.ok() || Product(blocks) == 1) return x;
  const Dims from = builder.shape(*x);
  if (from[1] % Product(blocks) != 0) {
    return Invalid("blocks of ", ToString(blocks), " do not divide the ", from[1], " channels");
  }
  const int axes = static_cast<int>(blocks.size());
  const Dims channels = {from[1] / Product(blocks)};
  const Dims depth = blocks_outermost ? Joined({blocks, channels}) : Joined({channels, blocks});
  Dims order = {0, blocks_outermost ? 1 + axes : 1};
  Dims to = {from[0], channels[0]};
  for (int axis = 0; axis < axes; ++axis) {
    order.insert(order.end(), {2 + axes + axis, (blocks_outermost ? 1 : 2) + axis});
    to.push_back(from[2 + axis] * blocks[axis]);
  }
  const Result split = builder.Reshape(x, Joined({{from[0]}, depth, Part(from, 2)}));
  return builder.Reshape(builder.Transpose(split, order), to);
}

std::span<const Operator> ShapeOperators() { return kOperators; }

}  // namespace convlane::onnx
