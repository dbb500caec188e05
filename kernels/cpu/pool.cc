// Pool, with channels last. For each output row, the input rows under its windows are combined
// into one line, and then that line's pixels: a k x k window costs 2k operations.
//
// oneDNN's pools have no minimum, no UINT16 and no fourth axis, and start a maximum at the lowest
// finite number.
#include <algorithm>
#include <vector>

#include "kernels/cpu/planners.h"
#include "kernels/cpu/taps.h"
#include "kernels/host/parallel.h"
#include "kernels/ops/formulas.h"

namespace convlane::cpu {
namespace {

using host::Array;
using host::Rows;

// This axis's factor of an average's divisor.
int64_t Terms(const Window& window, int64_t out, Pool::Kind kind) {
  if (kind == Pool::Kind::kAverage) return TapsInside(window, out).size();
  const int64_t padded = int64_t{window.pad_before()} + window.in() + window.pad_after();
  return Inside(out * window.stride(), window.dilation(), window.taps(), padded).size();
}

template <class T, Reduction kReduction>
class RowPooler {
 public:
  RowPooler(const Pool& pool, const Array& x, const Array& out)
      : pool_(pool),
        x_(x),
        out_(out),
        channels_(x.view.shape[1]),
        line_(x.view.shape.back() * channels_) {}

  // `row` counts through the batch and all spatial axes but the last.
  void Run(int64_t row) {
    const int outer_axes = static_cast<int>(pool_.windows.size()) - 1;
    T* to = out_.data<T>();
    int64_t terms = 1;
    for (int axis = outer_axes - 1; axis >= 0; --axis) {
      const Window& window = pool_.windows[axis];
      position_[axis] = row % window.out();
      row /= window.out();
      to += position_[axis] * out_.view.strides[axis + 2];
      terms *= Terms(window, position_[axis], pool_.kind);
    }
    Fill({line_.data(), channels_}, x_.view.shape.back());
    CombineInputRows(0, x_.data<T>() + row * x_.view.strides[0]);
    CombineAcross({to + row * out_.view.strides[0], out_.view.strides.back()}, terms);
  }

 private:
  // Comparing this way round ignores NaN.
  static T Join(T total, T value) {
    if (kReduction == Reduction::kMax) return value > total ? value : total;
    if (kReduction == Reduction::kMin) return value < total ? value : total;
    return total + value;
  }

  void Fill(Rows<T> to, int64_t pixels) const {
    const bool flat = to.pitch == channels_;
    const int64_t count = flat ? pixels * channels_ : channels_;
    for (int64_t pixel = 0; pixel < (flat ? 1 : pixels); ++pixel) {
      T* values = to[pixel];
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) values[i] = IdentityOf<T>(kReduction);
    }
  }

  void JoinPixels(Rows<T> to, Rows<const T> from, int64_t pixels) const {
    const bool flat = to.pitch == channels_ && from.pitch == channels_;
    const int64_t count = flat ? pixels * channels_ : channels_;
    for (int64_t pixel = 0; pixel < (flat ? 1 : pixels); ++pixel) {
      T* totals = to[pixel];
      const T* values = from[pixel];
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) totals[i] = Join(totals[i], values[i]);
    }
  }

  void CombineInputRows(int axis, const T* from) {
    const Window& window = pool_.windows[axis];
    const int64_t stride = x_.view.strides[axis + 2];
    if (axis + 1 == std::ssize(pool_.windows)) {
      return JoinPixels({line_.data(), channels_}, {from, stride}, window.in());
    }
    const Range taps = TapsInside(window, position_[axis]);
    for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
      const int64_t in = InputOf(window, position_[axis], tap);
      CombineInputRows(axis + 1, from + in * stride);
    }
  }

  void CombineAcross(Rows<T> to, int64_t outer_terms) const {
    const Window& window = pool_.windows.back();
    Fill(to, window.out());
    for (int64_t tap = 0; tap < window.taps(); ++tap) {
      const int64_t first = InputOf(window, 0, tap);
      const Range outs = Inside(first, window.stride(), window.out(), window.in());
      if (outs.size() == 0) continue;
      const T* from = line_.data() + (first + outs.begin * window.stride()) * channels_;
      JoinPixels({to[outs.begin], to.pitch}, {from, window.stride() * channels_}, outs.size());
    }
    if constexpr (kReduction == Reduction::kSum) {
      for (int64_t out = 0; out < window.out(); ++out) {
        const int64_t terms = std::max<int64_t>(outer_terms * Terms(window, out, pool_.kind), 1);
        T* sums = to[out];
#pragma omp simd
        for (int64_t i = 0; i < channels_; ++i) sums[i] /= static_cast<T>(terms);
      }
    }
  }

  const Pool& pool_;
  const Array& x_;
  const Array& out_;
  int64_t channels_;
  std::vector<T> line_;
  std::array<int64_t, kMaxSpatialAxes> position_ = {};
};

template <class T, Reduction kReduction>
void PoolRows(const Pool& pool, const Array& x, const Array& out) {
  const View& view = out.view;
  const int64_t cost = x.view.elements() + view.elements() * pool.windows.back().taps();
  host::ParallelFor(view.elements() / view.shape[1] / view.shape.back(), cost,
                    [&](int64_t begin, int64_t end) {
                      RowPooler<T, kReduction> pooler(pool, x, out);
                      for (int64_t row = begin; row < end; ++row) pooler.Run(row);
                    });
}

template <Reduction kReduction>
auto PickerFor(DType dtype) {
  if (dtype == DType::kUint8) return &PoolRows<uint8_t, kReduction>;
  return dtype == DType::kUint16 ? &PoolRows<uint16_t, kReduction> : &PoolRows<float, kReduction>;
}

}  // namespace

std::optional<View> RestagePool(const View& view) {
  const DType dtype = IsFloat(view.dtype) ? DType::kFloat32 : view.dtype;
  if (view.dtype == dtype && (view.shape[1] == 1 || view.strides[1] == 1)) return std::nullopt;
  return View::ChannelsLast(view.type().WithDType(dtype));
}

Task PlanPool(const Step& step) {
  const Pool::Kind kind = std::get<Pool>(step.op()).kind;
  auto pool_rows = &PoolRows<float, Reduction::kSum>;
  if (kind == Pool::Kind::kMax) pool_rows = PickerFor<Reduction::kMax>(step.input().view.dtype);
  if (kind == Pool::Kind::kMin) pool_rows = PickerFor<Reduction::kMin>(step.input().view.dtype);
  return TaskFor(step, {"separable rows", [=](const Bindings& bindings) {
                          pool_rows(std::get<Pool>(step.op()), Bind(step.input(), bindings),
                                    Bind(step.output(), bindings));
                          return absl::OkStatus();
                        }});
}

}  // namespace convlane::cpu
