// The operations that sum or compare over a neighbourhood.
#include <algorithm>
#include <array>
#include <limits>

#include "tests/oracle/evaluation.h"

namespace convlane::oracle {
namespace {

double Square(double x) { return x * x; }

// A sum of products, and the error that FP32 arithmetic and its terms' own errors may leave in it.
class Sum {
 public:
  void Add(Estimate x, double weight) {
    total_ += x.value * weight;
    peak_ = std::max(peak_, std::abs(total_));
    squares_ += Square(x.value * weight);
    carried_ += x.tolerance * std::abs(weight);
    ++terms_;
  }
  Estimate Result() const {
    return {total_, carried_ + SumError(terms_) * std::sqrt(squares_ + Square(peak_))};
  }

 private:
  double total_ = 0;
  double peak_ = 0;  // Far above the total where a border repeats pixels.
  double squares_ = 0;
  double carried_ = 0;
  int64_t terms_ = 0;
};

// In separate lanes, so that it vectorises.
double Dot(const double* a, const double* b, int64_t count) {
  constexpr int kLanes = 8;
  std::array<double, kLanes> lanes{};
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
#pragma GCC unroll 8
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] += a[i + lane] * b[i + lane];
  }
  double total = 0;
  for (; i < count; ++i) total += a[i] * b[i];
  for (const double lane : lanes) total += lane;
  return total;
}

struct Tap {
  int64_t offset = 0;  // In x, at the output's batch index and channel 0.
  bool in_input = true;
  bool in_padded_input = true;
};

// The window of the output at `index`, in row-major order.
void FindTaps(const Windows& windows, const View& x, const Index& index, std::vector<Tap>& taps) {
  Dims shape;
  for (const Window& window : windows) shape.push_back(window.taps());
  taps.clear();
  ForEachIndex(shape, 1, [&](const Index& within) {
    Tap tap{.offset = x.offset + index[0] * x.strides[0]};
    for (int axis = 0; axis < std::ssize(windows); ++axis) {
      const Window& window = windows[axis];
      const int64_t position = index[axis + 2] * window.stride() - window.pad_before() +
                               within[axis] * window.dilation();
      tap.offset += position * x.strides[axis + 2];
      tap.in_input &= position >= 0 && position < window.in();
      tap.in_padded_input &= position < window.in() + window.pad_after();
    }
    taps.push_back(tap);
  });
}

// Calls `visit(index, taps)` for the output's pixels, with the index's channel at 0.
template <class Visitor>
void ForEachPixel(const Windows& windows, const Evaluation& step, const Visitor& visit) {
  Dims pixels = step.output().shape;
  pixels[1] = 1;
  std::vector<Tap> taps;
  ForEachIndex(pixels, step.Every(pixels), [&](const Index& index) {
    FindTaps(windows, step.inputs[0].view, index, taps);
    visit(index, taps);
  });
}

// `rounding` is the share of each term that arithmetic may lose.
Estimate Finish(const Conv& conv, const Evaluation& step, const Index& index, double total,
                double variance, double rounding) {
  const double bias = step.inputs[Conv::kBias].At(index[1]).value;
  const Estimate residual =
      conv.residual == Conv::Residual::kNone ? Estimate{} : step.inputs[Conv::kResidual].At(index);
  const auto add_residual = [&](Estimate& x) {
    x.value += residual.value;
    x.tolerance += residual.tolerance + rounding * std::abs(residual.value) / 2;
  };
  Estimate result{total + bias,
                  std::sqrt(variance + Square(rounding) * (Square(total) + Square(bias)))};
  if (conv.residual == Conv::Residual::kBeforeActivation) add_residual(result);
  result = Activated(result, conv.activation);
  result.tolerance += rounding * std::abs(result.value) / 4;
  if (conv.residual == Conv::Residual::kAfterActivation) add_residual(result);
  return result;
}

// Where a filter reads for `position`, or -1 for zero.
int64_t Bordered(int64_t position, int64_t size, Border border) {
  if (border == Border::kZero) return position >= 0 && position < size ? position : -1;
  if (border == Border::kReplicate || size == 1) return std::clamp<int64_t>(position, 0, size - 1);
  while (position < 0 || position >= size) {
    position = position < 0 ? -position : 2 * (size - 1) - position;
  }
  return position;
}

}  // namespace

void Evaluate(const Conv& conv, Evaluation& step) {
  const Source& x = step.inputs[Conv::kX];
  const Source& stored_weights = step.inputs[Conv::kWeights];
  const Dims& shape = stored_weights.view.shape;
  const int64_t terms = Product(shape) / shape[0];
  const int64_t outputs_per_group = shape[0] / conv.groups;
  // Rounding the weights to FP16 leaves an error whose deviation is under half of kHalfRounding.
  const double rounding =
      SumError(terms) + (x.view.dtype == DType::kFloat16 ? 4 * kHalfRounding : 0);

  std::vector<double> weights(Product(shape));
  std::vector<double> squared_weights(weights.size());
  for (int64_t i = 0; i < std::ssize(weights); ++i) {
    weights[i] = stored_weights.At(i).value;
    squared_weights[i] = Square(weights[i]);
  }
  std::vector<double> patch(terms * conv.groups);  // [C, taps...]
  std::vector<double> variances(patch.size());
  ForEachPixel(conv.windows, step, [&](Index index, const std::vector<Tap>& taps) {
    int64_t i = 0;
    for (int64_t channel = 0; channel < x.view.shape[1]; ++channel) {
      for (const Tap& tap : taps) {
        const Estimate term =
            tap.in_input ? x.At(tap.offset + channel * x.view.strides[1]) : Estimate{};
        patch[i] = term.value;
        variances[i++] = Square(rounding * term.value) + Square(term.tolerance);
      }
    }
    for (index[1] = 0; index[1] < shape[0]; ++index[1]) {
      const int64_t row = index[1] * terms;
      const int64_t group = index[1] / outputs_per_group * terms;
      const double total = Dot(&weights[row], &patch[group], terms);
      const double variance = Dot(&squared_weights[row], &variances[group], terms);
      step.Emit(index, Finish(conv, step, index, total, variance, rounding));
    }
  });
}

void Evaluate(const Filter& filter, Evaluation& step) {
  const Source& x = step.inputs[0];
  const Source& taps = step.inputs[1];
  const Dims& size = taps.view.shape;
  ForEachIndex(x.view.shape, step.Every(x.view.shape), [&](const Index& index) {
    Sum sum;
    Index from = index;
    int64_t tap = size[0] == 1 ? 0 : index[1] * size[1] * size[2];
    for (int64_t row = 0; row < size[1]; ++row) {
      from[2] = Bordered(index[2] + row - size[1] / 2, x.view.shape[2], filter.border);
      for (int64_t column = 0; column < size[2]; ++column, ++tap) {
        from[3] = Bordered(index[3] + column - size[2] / 2, x.view.shape[3], filter.border);
        if (from[2] >= 0 && from[3] >= 0) sum.Add(x.At(from), taps.At(tap).value);
      }
    }
    step.Emit(index, sum.Result());
  });
}

void Evaluate(const Pool& pool, Evaluation& step) {
  using enum Pool::Kind;
  const Source& x = step.inputs[0];
  const double sign = pool.kind == kMin ? -1 : 1;
  ForEachPixel(pool.windows, step, [&](Index index, const std::vector<Tap>& taps) {
    const auto count = static_cast<double>(std::ranges::count(
        taps, true, pool.kind == kAverageWithPads ? &Tap::in_padded_input : &Tap::in_input));
    for (index[1] = 0; index[1] < x.view.shape[1]; ++index[1]) {
      Sum mean;
      Estimate best{.value = -sign * std::numeric_limits<double>::infinity()};
      for (const Tap& tap : taps) {
        if (!tap.in_input) continue;
        const Estimate term = x.At(tap.offset + index[1] * x.view.strides[1]);
        mean.Add(term, 1 / count);
        if (sign * term.value > sign * best.value) best.value = term.value;
        best.tolerance = std::max(best.tolerance, term.tolerance);
      }
      step.Emit(index, pool.kind == kMax || pool.kind == kMin ? best : mean.Result());
    }
  });
}

void Evaluate(const MatMul&, Evaluation& step) {
  const Source& a = step.inputs[0];
  const Source& b = step.inputs[1];
  const int last = a.view.rank() - 1;
  ForEachIndex(step.output().shape, step.Every(step.output().shape), [&](const Index& index) {
    Sum sum;
    Index in_a = index;
    Index in_b = index;
    for (int64_t i = 0; i < a.view.shape[last]; ++i) {
      in_a[last] = in_b[last - 1] = i;
      sum.Add(a.At(in_a), b.At(in_b).value);
    }
    step.Emit(index, sum.Result());
  });
}

void Evaluate(const Interpolate&, Evaluation& step) {
  const Source& x = step.inputs[0];
  ForEachIndex(step.output().shape, step.Every(step.output().shape), [&](const Index& index) {
    Estimate blend;
    for (int corner = 0; corner < 4; ++corner) {
      Index from = index;
      double weight = 1;
      for (int axis = 0; axis < 2; ++axis) {
        const Index along = {index[2 + axis]};
        const int far = (corner >> axis) & 1;
        const auto near = static_cast<int64_t>(step.inputs[1 + 2 * axis].At(along).value);
        const double share = step.inputs[2 + 2 * axis].At(along).value;
        from[2 + axis] = std::min(near + far, x.view.shape[2 + axis] - 1);
        weight *= far == 1 ? share : 1 - share;
      }
      const Estimate term = x.At(from);
      blend.value += weight * term.value;
      blend.tolerance += weight * term.tolerance + 8 * kFloatRounding * std::abs(term.value);
    }
    step.Emit(index, blend);
  });
}

}  // namespace convlane::oracle
