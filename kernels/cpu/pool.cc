// Pool, with channels last. For each output row, the input rows under its windows are combined
// into one line, and then that line's pixels: a k x k window costs at most 2k operations.
//
// oneDNN's pools have no minimum, no UINT16 and no fourth axis, and start a maximum at the lowest
// finite number.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <span>
#include <type_traits>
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
    sources_.clear();
    ListInputRows(0, x_.data<T>() + row * x_.view.strides[0]);
    Combine({line_.data(), channels_}, x_.view.strides.back(), x_.view.shape.back());
    CombineAcross({to + row * out_.view.strides[0], out_.view.strides.back()}, terms);
  }

 private:
  using Vector [[gnu::vector_size(32)]] = T;
  static constexpr int64_t kVectorLanes = 32 / sizeof(T);

  // Comparing this way round ignores NaN.
  template <class Values>
  static Values Join(Values total, Values value) {
    if (kReduction == Reduction::kMax) return value > total ? value : total;
    if (kReduction == Reduction::kMin) return value < total ? value : total;
    return total + value;
  }

  // Joins `count` values of each source, from `offset` on, in blocks that stay in registers. The
  // last block overlaps the one before it.
  template <class Values, int kRegisters>
  void CombineBlocks(T* to, int64_t offset, int64_t count) const {
    constexpr int64_t kLanes = std::is_same_v<Values, T> ? 1 : kVectorLanes;
    const std::span<const T* const> sources = sources_;
    for (int64_t block = 0; block < count; block += kRegisters * kLanes) {
      const int64_t at = std::min(block, count - kRegisters * kLanes);
      Values totals[kRegisters];
#pragma GCC unroll 8
      for (Values& total : totals) total = Values{} + IdentityOf<T>(kReduction);
      for (const T* source : sources) {
#pragma GCC unroll 8
        for (int i = 0; i < kRegisters; ++i) {
          Values values;
          std::memcpy(&values, source + offset + at + i * kLanes, sizeof(values));
          totals[i] = Join(totals[i], values);
        }
      }
#pragma GCC unroll 8
      for (int i = 0; i < kRegisters; ++i)
        std::memcpy(to + at + i * kLanes, &totals[i], sizeof(Values));
    }
  }

  // Joins the sources, whose pixels lie `pitch` apart.
  void Combine(Rows<T> to, int64_t pitch, int64_t pixels) const {
    const bool flat = to.pitch == channels_ && pitch == channels_;
    const int64_t count = flat ? pixels * channels_ : channels_;
    for (int64_t pixel = 0; pixel < (flat ? 1 : pixels); ++pixel) {
      if (count >= 8 * kVectorLanes) {
        CombineBlocks<Vector, 8>(to[pixel], pixel * pitch, count);
      } else if (count >= kVectorLanes) {
        CombineBlocks<Vector, 1>(to[pixel], pixel * pitch, count);
      } else {
        CombineBlocks<T, 1>(to[pixel], pixel * pitch, count);
      }
    }
  }

  void ListInputRows(int axis, const T* from) {
    if (axis + 1 == std::ssize(pool_.windows)) return sources_.push_back(from);
    const Window& window = pool_.windows[axis];
    const Range taps = TapsInside(window, position_[axis]);
    for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
      const int64_t in = InputOf(window, position_[axis], tap);
      ListInputRows(axis + 1, from + in * x_.view.strides[axis + 2]);
    }
  }

  // `count` pixels, `step` apart, but none past `last`.
  void ListPixels(const T* first, int64_t count, int64_t step, int64_t last) {
    sources_.clear();
    for (int64_t i = 0; i < count; ++i)
      sources_.push_back(first + std::min(i * step, last) * channels_);
  }

  // Outputs whose windows lie wholly on the line, from its pixel `first` on.
  void CombineWholeWindows(Rows<T> to, int64_t first, int64_t outs) {
    const Window& window = pool_.windows.back();
    const int64_t taps = window.taps();
    const int64_t stride = window.stride();
    const int64_t reach = (taps - 1) * window.dilation();
    const int64_t positions = (outs - 1) * stride + 1;
    const T* from = line_.data() + first * channels_;
    if (kReduction != Reduction::kSum && taps >= 8 && stride == 1 && window.dilation() == 1) {
      // An extreme may count a pixel twice, so a window is a few runs that its neighbours share.
      const auto run = static_cast<int64_t>(std::sqrt(taps));
      ListPixels(from, run, 1, reach);
      Combine(Spare(), channels_, outs + taps - run);
      ListPixels(spare_.data(), CeilDiv(taps, run), run, taps - run);
      return Combine(to, channels_, outs);
    }
    ListPixels(from, taps, window.dilation(), reach);
    if (stride == 1 || stride > 8 || channels_ >= kVectorLanes) {
      return Combine(to, stride * channels_, outs);
    }
    // Small pixels: whole vectors at every position are quicker than the wanted ones alone.
    Combine(Spare(), channels_, positions);
    const auto tile = [&](T* values, int64_t pitch) {
      return host::Tile{out_.view.dtype, reinterpret_cast<std::byte*>(values), 1, pitch};
    };
    host::CopyTile(tile(to.data, to.pitch), tile(spare_.data(), stride * channels_),
                   {static_cast<int>(channels_), static_cast<int>(outs)});
  }

  Rows<T> Spare() {
    spare_.resize(line_.size());
    return {spare_.data(), channels_};
  }

  void CombineAcross(Rows<T> to, int64_t outer_terms) {
    const Window& window = pool_.windows.back();
    const int64_t reach = int64_t{window.taps() - 1} * window.dilation();
    const Range whole =
        Inside(InputOf(window, 0, 0), window.stride(), window.out(), window.in() - reach);
    for (int64_t out = 0; out < window.out(); ++out) {
      if (out == whole.begin && whole.size() > 0) {
        CombineWholeWindows({to[out], to.pitch}, InputOf(window, out, 0), whole.size());
        out = whole.end - 1;
        continue;
      }
      const Range taps = TapsInside(window, out);
      const int64_t first = taps.size() > 0 ? InputOf(window, out, taps.begin) : 0;
      ListPixels(line_.data() + first * channels_, taps.size(), window.dilation(), reach);
      Combine({to[out], to.pitch}, channels_, 1);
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
  std::vector<T> spare_;
  std::vector<const T*> sources_;  // What Combine joins.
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
