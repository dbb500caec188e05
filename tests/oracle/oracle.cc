#include "tests/oracle/oracle.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "kernels/ops/arithmetic.h"
#include "tests/oracle/evaluation.h"

namespace convlane::oracle {
namespace {

template <class T, class... Others>
constexpr bool kIsAnyOf = (std::is_same_v<T, Others> || ...);

constexpr int kMismatchesShown = 6;
// What keeping and comparing one output costs, counted as arithmetic.
constexpr int kOperationsPerOutput = 100;

Estimate StoredAsFloat(Estimate x, DType dtype) {
  const bool half = dtype == DType::kFloat16;
  // A half goes by way of float, as the kernels' values do.
  const volatile auto single = static_cast<float>(x.value);
  const volatile float rounded = half ? static_cast<float>(static_cast<Half>(single)) : single;
  if (x.tolerance == 0 || !std::isfinite(rounded)) return {.value = rounded};
  const double rounding = half ? kHalfRounding : kFloatRounding;
  const double subnormal_step = half ? 0x1p-24 : 0x1p-126;  // FP32 subnormals may be flushed.
  return {x.value, x.tolerance + rounding * (std::abs(x.value) + x.tolerance) + subnormal_step};
}

Estimate StoredAsInteger(Estimate x, DType dtype) {
  if (dtype == DType::kBool) return {.value = x.value != 0 ? 1.0 : 0.0};
  if (std::isnan(x.value)) return {};
  const bool is_signed = dtype != DType::kUint8 && dtype != DType::kUint16;
  const double count = std::ldexp(1, 8 * SizeOf(dtype));
  const double lowest = is_signed ? -count / 2 : 0;
  const double low = std::clamp(std::nearbyint(x.value - x.tolerance), lowest, lowest + count - 1);
  const double high = std::clamp(std::nearbyint(x.value + x.tolerance), lowest, lowest + count - 1);
  return {(low + high) / 2, (high - low) / 2};
}

int64_t Thinning(const Step& step, int64_t most_operations) {
  std::vector<TensorType> types;
  for (const Operand& input : step.inputs()) types.push_back(input.view.type());
  const int64_t cost = std::max(OperationCount(step.op(), types),
                                step.output().view.elements() * kOperationsPerOutput);
  return (cost - 1) / most_operations + 1;
}

bool IsRead(const Program& program, const Step& writer) {
  for (const Step& step : program.steps) {
    for (const Operand& input : step.inputs()) {
      for (const Operand& output : writer.outputs()) {
        if (input.buffer == output.buffer) return true;
      }
    }
  }
  return false;
}

Dims IndexOf(const View& view, int64_t offset) {
  Dims axes(view.rank());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::sort(axes, std::greater<>(), [&](int64_t axis) { return view.strides[axis]; });
  Dims index(view.rank());
  offset -= view.offset;
  for (const int64_t axis : axes) {
    if (view.shape[axis] == 1) continue;
    index[axis] = offset / view.strides[axis];
    offset %= view.strides[axis];
  }
  return index;
}

bool Matches(double actual, Estimate expected) {
  if (std::isnan(expected.value)) return std::isnan(actual);
  return actual == expected.value || std::abs(actual - expected.value) <= expected.tolerance;
}

}  // namespace

int64_t Evaluation::Every(const Dims& shape) const {
  constexpr int kFewestSamples = 16;
  const int64_t count = Product(shape);
  int64_t every = std::min(thinning, CeilDiv(count, kFewestSamples));
  while (std::gcd(every, count) != 1) ++every;
  return every;
}

void Evaluation::Emit(const Index& index, Estimate estimate, int output) {
  const View& view = outputs[output].operand.view;
  outputs[output].points.push_back({.offset = OffsetOf(view, index),
                                    .estimate = IsFloat(view.dtype)
                                                    ? StoredAsFloat(estimate, view.dtype)
                                                    : StoredAsInteger(estimate, view.dtype)});
}

std::vector<Prediction> Predict(const Program& program, std::span<const std::byte* const> buffers,
                                int64_t most_operations) {
  std::vector<std::vector<Estimate>> results(program.buffers.size());
  std::vector<Prediction> predictions;
  for (const Step& step : program.steps) {
    const bool is_read = IsRead(program, step);
    Evaluation evaluation{.thinning = is_read ? 1 : Thinning(step, most_operations)};
    for (const auto& [buffer, view] : step.inputs()) {
      const std::optional<Tensor>& constant = program.buffers[buffer].constant;
      evaluation.inputs.push_back(
          {.view = view,
           .bytes = constant ? constant->bytes().data() : buffers[buffer],
           .estimates = results[buffer].empty() ? nullptr : results[buffer].data()});
    }
    for (const Operand& output : step.outputs()) evaluation.outputs.push_back({.operand = output});
    std::visit(
        [&]<class Primitive>(const Primitive& op) {
          if constexpr (!kIsAnyOf<Primitive, PrepareFrame, DecodeBoxes, SelectBoxes, GatherBoxes>) {
            Evaluate(op, evaluation);
          }
        },
        step.op());

    for (Prediction& prediction : evaluation.outputs) {
      const auto& [index, view] = prediction.operand;
      const Buffer& buffer = program.buffers[index];
      if (is_read) {
        results[index].resize(buffer.bytes / SizeOf(view.dtype));
        for (const auto& [offset, estimate] : prediction.points) results[index][offset] = estimate;
      }
      if (buffer.role == Buffer::Role::kOutput) predictions.push_back(std::move(prediction));
    }
  }
  return predictions;
}

std::string Mismatches(const Prediction& prediction, const std::byte* buffer) {
  const View& view = prediction.operand.view;
  int64_t count = 0;
  std::string shown;
  Dims first = view.shape;
  Dims last(view.rank());
  const auto note = [&](int64_t offset, double actual, const Estimate* expected) {
    const Dims index = IndexOf(view, offset);
    for (int axis = 0; axis < view.rank(); ++axis) {
      first[axis] = std::min(first[axis], index[axis]);
      last[axis] = std::max(last[axis], index[axis]);
    }
    if (++count > kMismatchesShown) return;
    absl::StrAppendFormat(&shown, "  %s is %.9g", ToString(index), actual);
    if (expected != nullptr) {
      absl::StrAppendFormat(&shown, ", not %.9g +- %.2g", expected->value, expected->tolerance);
    }
    shown += '\n';
  };

  for (const auto& [offset, expected] : prediction.points) {
    const double actual = Load(view.dtype, buffer, offset);
    if (!Matches(actual, expected)) note(offset, actual, &expected);
  }
  if (count == 0 && std::ssize(prediction.points) < view.elements()) {
    ForEachOffset(view, [&](int64_t offset) {
      const double actual = Load(view.dtype, buffer, offset);
      if (!std::isfinite(actual)) note(offset, actual, nullptr);
    });
  }
  if (count == 0) return "";
  return absl::StrCat(count, " wrong of ", prediction.points.size(), " checked in buffer ",
                      prediction.operand.buffer, ", between ", ToString(first), " and ",
                      ToString(last), ":\n", shown);
}

}  // namespace convlane::oracle
