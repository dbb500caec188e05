// Quantised models. Every operator here is taken apart into standard ones on floats, between
//
//   Quantized:   Copy(Add(Round(Div(x, scale)), zero)), where the Copy saturates
//   Dequantized: Mul(Sub(Copy(q), zero), scale)
//
// Any back end can run those, and graph::UseEightBits looks for nothing else.
#include <algorithm>
#include <numbers>
#include <optional>
#include <vector>

#include "kernels/ops/arithmetic.h"
#include "server/onnx/operator.h"

namespace convlane::onnx {
namespace {

using enum Function;

constexpr int64_t kOnnxFloat8 = 17;  // FLOAT8E4M3FN, whose values a graph holds as FP32.

// Both are FP32, and broadcast to the tensor.
struct Grid {
  Result scale;
  Result zero;
};

Result Floats(Call& call, const Result& x) { return call.Convert(x, DType::kFloat32); }

Result InputOr(Call& call, int index, double fallback) {
  return call.has_input(index) ? Floats(call, call.input(index)) : call.Scalar(fallback);
}

// Makes one value, one for each place along `axis`, or one for each block there broadcast to
// `shape`.
Result Spread(Call& call, const Result& given, const Dims& shape, int64_t axis) {
  ASSIGN_OR_RETURN(const Value values, given);
  if (call.elements(values) == 1) return call.Reshape(values, {});
  ASSIGN_OR_RETURN(const int along, ResolveAxis(axis, static_cast<int>(shape.size())));
  const int64_t size = shape[along];
  const int64_t block = std::min(call.Int("block_size"), size);
  Dims wanted = {size};
  if (block > 0) {
    wanted = shape;
    wanted[along] = CeilDiv(size, block);
  }
  if (call.shape(values) != wanted) {
    return Invalid("a scale or a zero point is ", ToString(call.shape(values)), "; along axis ",
                   along, " of ", ToString(shape), " it must be one value or ", ToString(wanted));
  }
  if (block <= 0) return call.Reshape(values, Joined({wanted, Dims(shape.size() - along - 1, 1)}));
  const auto with = [&](const Dims& middle) {
    return Joined({Part(shape, 0, along), middle, Part(shape, along + 1)});
  };
  const int64_t blocks = wanted[along];
  const Result repeated =
      call.Broadcast(call.Reshape(values, with({blocks, 1})), with({blocks, block}));
  return call.Slice(call.Reshape(repeated, with({blocks * block})), along, 0, size);
}

// Which inputs of a node are a grid's scale and zero point. Either may be left out.
struct GridInputs {
  static constexpr int kNone = Operator::kAnyNumber;

  int scale = kNone;
  int zero = kNone;
};

Grid GridAlong(Call& call, GridInputs inputs, const Dims& shape, int64_t axis) {
  return {Spread(call, InputOr(call, inputs.scale, 1), shape, axis),
          Spread(call, InputOr(call, inputs.zero, 0), shape, axis)};
}

// For a whole tensor, from the input `scale` and the one after it.
Grid TensorGrid(Call& call, int scale) {
  const auto one = [&](int index, double fallback) -> Result {
    if (call.has_input(index) && call.elements(call.input(index)) != 1) {
      return Invalid("input ", index, " is ", ToString(call.shape(call.input(index))),
                     "; it must be one value");
    }
    return call.Reshape(InputOr(call, index, fallback), {});
  };
  return {one(scale, 1), one(scale + 1, 0)};
}

// For each row (axis -2) or column (-1) of a matrix. Those of a stack already broadcast to it.
Grid MatrixGrid(Call& call, GridInputs inputs, Value matrix, int axis) {
  const auto spread = [&](const Result& values) {
    if (values.ok() && call.rank(*values) > 1) return values;
    return Spread(call, values, call.shape(matrix), axis);
  };
  return {spread(InputOr(call, inputs.scale, 1)), spread(InputOr(call, inputs.zero, 0))};
}

Result Centred(Call& call, const Result& q, const Grid& grid) {
  return call.Map(kSub, {Floats(call, q), grid.zero});
}

Result Dequantized(Call& call, const Result& q, const Grid& grid) {
  return call.Map(kMul, {Centred(call, q, grid), grid.scale});
}

// An input whose scale and zero point follow it.
Result DequantizedInput(Call& call, int index) {
  return Dequantized(call, call.input(index), TensorGrid(call, index + 1));
}

Result Quantized(Call& call, const Result& x, const Grid& grid, DType dtype) {
  if (dtype != DType::kUint8 && dtype != DType::kInt8 && dtype != DType::kUint16) {
    return Unsupported("quantising to that type is not supported, only to INT8, UINT8, UINT16 ",
                       "and FLOAT8E4M3FN");
  }
  const Result steps = call.Map(kRound, {call.Map(kDiv, {Floats(call, x), grid.scale})});
  return call.Convert(call.Map(kAdd, {steps, grid.zero}), dtype);
}

// By the input `scale` and the zero point after it. Without that, the type is that of input `like`.
Result QuantizedResult(Call& call, const Result& x, int scale, int like = 0) {
  const Value typed = call.input(call.has_input(scale + 1) ? scale + 1 : like);
  return Quantized(call, x, TensorGrid(call, scale), call.dtype(typed));
}

// The nearest FLOAT8E4M3FN. Those are 2^-9 apart below 2^-5, and twice as far with each power of
// two after it. The logarithm may err only beside a power of two, which both spacings hold.
Result NearestFloat8(Call& call, const Result& given) {
  constexpr float kLargest = 448;
  const Result x = call.Activate(given, {Activation::Kind::kClip, -kLargest, kLargest});
  const Result exponent = call.Map(kMulAdd, {call.Map(kLog, {call.Map(kAbs, {x})}),
                                             call.Scalar(std::numbers::log2e), call.Scalar(6)});
  const Result doublings = call.Map(kFloor, {call.Activate(exponent, {Activation::Kind::kRelu})});
  const Result power = call.Map(kRound, {call.Map(kPow, {call.Scalar(2), doublings})});
  const Result spacing = call.Map(kMul, {power, call.Scalar(0x1p-9)});
  return call.Map(kMul, {call.Map(kRound, {call.Map(kDiv, {x, spacing})}), spacing});
}

Result QuantizeLinear(Call& call) {
  const Grid grid = GridAlong(call, {1, 2}, call.shape(call.input()), call.Int("axis", 1));
  const int64_t named = call.Int("output_dtype");
  if (call.has_input(2) ? IsFloat(call.dtype(call.input(2))) : named == kOnnxFloat8) {
    if (call.Int("saturate", 1) == 0) return Unsupported("saturate 0 is not supported");
    return NearestFloat8(call, call.Map(kDiv, {Floats(call, call.input()), grid.scale}));
  }
  if (call.has_input(2)) return Quantized(call, call.input(), grid, call.dtype(call.input(2)));
  ASSIGN_OR_RETURN(const DType dtype, named == 0 ? DType::kUint8 : DTypeOf(named));
  return Quantized(call, call.input(), grid, dtype);
}

Result DequantizeLinear(Call& call) {
  const Grid grid = GridAlong(call, {1, 2}, call.shape(call.input()), call.Int("axis", 1));
  ASSIGN_OR_RETURN(const Value x, Dequantized(call, call.input(), grid));
  if (call.constant(x) != nullptr) return x;  // FP16 would take weights off their grid.
  const int64_t named = call.Int("output_dtype");
  ASSIGN_OR_RETURN(const DType dtype, named == 0 ? call.dtype(call.input(1)) : DTypeOf(named));
  if (IsFloat(dtype)) return call.Convert(x, dtype);
  return Invalid("the result would be ", ToString(dtype), "; it must be a float");
}

// The UINT8 grid that spans 0 and all of x.
Grid GridOfRange(Call& call, Value x) {
  const auto extreme = [&](Reduction reduction, Function with_zero) {
    const Result all = call.Reshape(call.Reduce(x, reduction, Iota(0, call.rank(x))), {});
    return call.Map(with_zero, {Floats(call, all), call.Scalar(0)});
  };
  const Result least = extreme(Reduction::kMin, kMin);
  const Result range = call.Map(kSub, {extreme(Reduction::kMax, kMax), least});
  const Result scale = call.Map(kWhere, {call.Map(kEqual, {range, call.Scalar(0)}), call.Scalar(1),
                                         call.Map(kDiv, {range, call.Scalar(255)})});
  const Result zero = call.Map(kDiv, {call.Map(kNeg, {least}), scale});
  return {scale, Floats(call, call.Convert(zero, DType::kUint8))};
}

Result DynamicQuantizeLinear(Call& call) {
  const Grid grid = GridOfRange(call, call.input());
  call.SetOutput(1, grid.scale);
  call.SetOutput(2, call.Convert(grid.zero, DType::kUint8));
  return Quantized(call, call.input(), grid, DType::kUint8);
}

// Sums of products of integers outgrow FP16. The Round changes no value, but what it reads is FP32
// at any precision.
Result Whole(Call& call, const Result& sums) { return call.Map(kRound, {sums}); }

Result ConvInteger(Call& call) {
  const auto centred = [&](int index) {
    const Value q = call.input(index);
    const Dims shape = index == 0 ? Dims{1} : call.shape(q);
    return Centred(call, q, GridAlong(call, {.zero = index + 2}, shape, 0));
  };
  const Result sums = call.Nested("Conv", {centred(0), centred(1)}, call.attributes());
  return call.Convert(Whole(call, sums), DType::kInt32);
}

Result IntegerProduct(Call& call, const Result& a, const Grid& rows, Value b, const Grid& columns) {
  return Whole(call, call.Nested("MatMul", {Centred(call, a, rows), Centred(call, b, columns)}));
}

Result MatMulInteger(Call& call) {
  const Value a = call.input(0);
  const Value b = call.input(1);
  return call.Convert(IntegerProduct(call, a, MatrixGrid(call, {.zero = 2}, a, -2), b,
                                     MatrixGrid(call, {.zero = 3}, b, -1)),
                      DType::kInt32);
}

// The product of `a` and input 1 as floats, plus the input `bias`.
Result ScaledProduct(Call& call, const Result& a, const Grid& rows, GridInputs of_b, int bias) {
  const Grid columns = MatrixGrid(call, of_b, call.input(1), -1);
  return call.Map(kMulAdd, {IntegerProduct(call, a, rows, call.input(1), columns),
                            call.Map(kMul, {rows.scale, columns.scale}), InputOr(call, bias, 0)});
}

Result MatMulIntegerToFloat(Call& call) {
  const Grid rows = MatrixGrid(call, {2, 4}, call.input(), -2);
  return call.Convert(ScaledProduct(call, call.input(), rows, {3, 5}, 6),
                      call.dtype(call.input(2)));
}

Result DynamicQuantizeMatMul(Call& call) {
  const Grid grid = GridOfRange(call, call.input());
  return ScaledProduct(call, Quantized(call, call.input(), grid, DType::kUint8), grid, {2, 3}, 4);
}

// An INT32 bias counts in steps of the product of its operands' scales.
Result BiasOf(Call& call, int index, const Result& weight_scales) {
  ASSIGN_OR_RETURN(const Value scales, call.Map(kMul, {TensorGrid(call, 1).scale, weight_scales}));
  return call.Map(kMul, {InputOr(call, index, 0), call.Reshape(scales, {call.elements(scales)})});
}

Result QLinearConv(Call& call) {
  constexpr int kBias = 8;
  const Value weights = call.input(3);
  const Grid grid = GridAlong(call, {4, 5}, call.shape(weights), 0);
  std::vector<Result> inputs = {DequantizedInput(call, 0), Dequantized(call, weights, grid)};
  if (call.has_input(kBias)) inputs.push_back(BiasOf(call, kBias, grid.scale));
  return QuantizedResult(call, call.Nested("Conv", inputs, call.attributes()), 6);
}

Result QLinearMatMul(Call& call) {
  const auto operand = [&](int index, int axis) {
    const Value q = call.input(index);
    return Dequantized(call, q, MatrixGrid(call, {index + 1, index + 2}, q, axis));
  };
  return QuantizedResult(call, call.Nested("MatMul", {operand(0, -2), operand(3, -1)}), 6);
}

Result QGemm(Call& call) {
  constexpr int kBias = 6;
  constexpr int kResultScale = 7;
  const Grid grid = MatrixGrid(call, {4, 5}, call.input(3), call.Int("transB") != 0 ? -2 : -1);
  std::vector<Result> inputs = {DequantizedInput(call, 0), Dequantized(call, call.input(3), grid)};
  if (call.has_input(kBias)) inputs.push_back(BiasOf(call, kBias, grid.scale));
  Attributes attributes = call.attributes();
  attributes["beta"] = call.Float("alpha", 1);
  const Result product = call.Nested("Gemm", inputs, std::move(attributes));
  return call.has_input(kResultScale) ? QuantizedResult(call, product, kResultScale) : product;
}

template <Function kFunction>
Result QLinearBinary(Call& call) {
  constexpr int kResultScale = 6;
  for (const int index : {3, 4, kResultScale}) {
    if (!call.has_input(index)) return Invalid("input ", index, " is missing");
  }
  const Result x = call.Map(kFunction, {DequantizedInput(call, 0), DequantizedInput(call, 3)});
  return QuantizedResult(call, x, kResultScale);
}

Result QLinearUnary(Call& call, std::string_view op, Attributes attributes) {
  if (!call.has_input(3)) return Invalid("input 3 is missing");
  return QuantizedResult(call, call.Nested(op, {DequantizedInput(call, 0)}, std::move(attributes)),
                         3);
}

Result QLinearSigmoid(Call& call) { return QLinearUnary(call, "Sigmoid", {}); }
Result QLinearLeakyRelu(Call& call) { return QLinearUnary(call, "LeakyRelu", call.attributes()); }
Result QLinearPool(Call& call) { return QLinearUnary(call, "AveragePool", call.attributes()); }
Result QLinearGlobalPool(Call& call) { return QLinearUnary(call, "GlobalAveragePool", {}); }

// Before opset 13, a softmax takes in all the axes from its own on.
Result QLinearSoftmax(Call& call) {
  if (call.Int("opset") >= 13) return QLinearUnary(call, "Softmax", call.attributes());
  if (!call.has_input(3)) return Invalid("input 3 is missing");
  const Result rows =
      call.Nested("Flatten", {DequantizedInput(call, 0)}, {{"axis", call.Int("axis", -1)}});
  return QuantizedResult(call,
                         call.Reshape(call.Nested("Softmax", {rows}), call.shape(call.input())), 3);
}

Result QLinearConcat(Call& call) {
  std::vector<Result> parts;
  for (int index = 2; index < call.input_count(); index += 3) {
    if (!call.has_input(index)) return Invalid("input ", index, " is missing");
    parts.push_back(DequantizedInput(call, index));
  }
  return QuantizedResult(call, call.Nested("Concat", parts, call.attributes()), 0);
}

Result QLinearWhere(Call& call) {
  const Result x =
      call.Map(kWhere, {call.input(), DequantizedInput(call, 1), DequantizedInput(call, 4)});
  return QuantizedResult(call, x, 7);
}

constexpr Operator kOperators[] = {
    {"ConvInteger", ConvInteger, "xw|xw", WINDOW_ATTRIBUTES "group:int"},
    {"DequantizeLinear", DequantizeLinear, "xx|x", "axis:int block_size:int output_dtype:int"},
    {"DynamicQuantizeLinear", DynamicQuantizeLinear, "x", "", 3},
    {"MatMulInteger", MatMulInteger, "xx|xx"},
    {"QLinearConv", QLinearConv, "xwxwwwxx|w", WINDOW_ATTRIBUTES "group:int"},
    {"QLinearMatMul", QLinearMatMul, "xxxxxxxx"},
    {"QuantizeLinear", QuantizeLinear, "xx|x",
     "axis:int block_size:int output_dtype:int precision:0|1 saturate:0|1"},
    {"com.microsoft.DequantizeLinear", DequantizeLinear, "xx|x", "axis:int"},
    {"com.microsoft.DynamicQuantizeMatMul", DynamicQuantizeMatMul, "xxx|xx"},
    {"com.microsoft.MatMulIntegerToFloat", MatMulIntegerToFloat, "xxxx|xxx"},
    {"com.microsoft.QGemm", QGemm, "xxxxxx|xxx", "alpha:float transA:int transB:int"},
    {"com.microsoft.QLinearAdd", QLinearBinary<kAdd>, "xx|xxxxxx"},
    {"com.microsoft.QLinearAveragePool", QLinearPool, "xx|xxx",
     WINDOW_ATTRIBUTES "ceil_mode:int channels_last:0 count_include_pad:int"},
    {"com.microsoft.QLinearConcat", QLinearConcat, "xxxxx*", "axis:int"},
    {"com.microsoft.QLinearGlobalAveragePool", QLinearGlobalPool, "xxxxx", "channels_last:0"},
    {"com.microsoft.QLinearLeakyRelu", QLinearLeakyRelu, "xx|xxx", "alpha:float"},
    {"com.microsoft.QLinearMul", QLinearBinary<kMul>, "xx|xxxxxx"},
    {"com.microsoft.QLinearSigmoid", QLinearSigmoid, "xx|xxx"},
    {"com.microsoft.QLinearSoftmax", QLinearSoftmax, "xx|xxx", "axis:int opset:int"},
    {"com.microsoft.QLinearWhere", QLinearWhere, "xxxxxxxxx"},
    {"com.microsoft.QuantizeLinear", QuantizeLinear, "xx|x", "axis:int"},
};

}  // namespace

std::span<const Operator> QuantizedOperators() { return kOperators; }

}  // namespace convlane::onnx
