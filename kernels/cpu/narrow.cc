// Path:   the pieces of input rows under one piece of an output row -> padded lines -> Correlator.
// Limits: one group, and stride 1 on the last axis.
#include "kernels/cpu/narrow.h"

#include <algorithm>
#include <array>
#include <vector>

#include "kernels/cpu/correlate.h"
#include "kernels/cpu/taps.h"
#include "kernels/host/parallel.h"
#include "kernels/host/tile.h"

namespace convlane::cpu {
namespace {

constexpr int kPiece = 4 * Correlator::kBlock;

int64_t LineValues(const Window& window) {
  return RoundUp(kPiece + int64_t{window.taps() - 1} * window.dilation(), 16);
}

// One for each input channel and each tap of the axes before the last.
int64_t CountLines(const Conv& conv, int64_t channels) {
  for (size_t axis = 0; axis + 1 < conv.windows.size(); ++axis)
    channels *= conv.windows[axis].taps();
  return channels;
}

// One thread's work.
class PieceMaker {
 public:
  PieceMaker(const Conv& conv, const Narrow& problem)
      : p_(problem),
        outer_(std::span(conv.windows).first(conv.windows.size() - 1)),
        last_(conv.windows.back()),
        lines_(CountLines(conv, p_.in_channels)),
        values_(lines_.size() * LineValues(last_)) {
    for (size_t i = 0; i < lines_.size(); ++i) lines_[i] = &values_[i * LineValues(last_)];
    const size_t taps = lines_.size() * last_.taps();
    for (int k = 0; k < p_.out_channels; ++k) {
      correlators_.emplace_back(std::span(p_.weights + k * taps, taps), lines_.size(), last_.taps(),
                                last_.dilation());
    }
  }

  // `row` counts through the batch and all spatial axes but the last.
  void Run(int64_t row, int64_t first, int count) {
    float* to = p_.result + (row * last_.out() + first) * p_.out_channels;
    for (int64_t axis = std::ssize(outer_) - 1; axis >= 0; --axis) {
      position_[axis] = row % outer_[axis].out();
      row /= outer_[axis].out();
    }
    for (int64_t line = 0; line < std::ssize(lines_); ++line) LoadLine(line, row, first, count);
    for (int k = 0; k < p_.out_channels; ++k) {
      correlators_[k].Run(lines_, count, sums_.data());
      const float bias = p_.bias[k];
#pragma omp simd
      for (int i = 0; i < count; ++i) sums_[i] += bias;
      CopyValues(to + k, p_.out_channels, sums_.data(), 1, count);
    }
  }

 private:
  void LoadLine(int64_t line, int64_t image, int64_t first, int count) {
    float* to = lines_[line];
    const int64_t size = count + int64_t{last_.taps() - 1} * last_.dilation();
    const int64_t left = InputOf(last_, first, 0);
    Range inside = Inside(left, 1, size, last_.in());
    int64_t pixel = left + inside.begin;
    int64_t stride = last_.in();
    for (int64_t axis = std::ssize(outer_) - 1; axis >= 0; --axis) {
      const Window& window = outer_[axis];
      const int64_t in = InputOf(window, position_[axis], line % window.taps());
      line /= window.taps();
      if (in < 0 || in >= window.in()) inside = {};
      pixel += inside.size() == 0 ? 0 : in * stride;
      stride *= window.in();
    }
    if (inside.size() == 0) {
      std::fill_n(to, size, 0);
      return;
    }
    std::fill(to, to + inside.begin, 0);
    CopyValues(to + inside.begin, 1, p_.x + (image * stride + pixel) * p_.in_channels + line,
               p_.in_channels, static_cast<int>(inside.size()));
    std::fill(to + inside.end, to + size, 0);
  }

  static void CopyValues(float* to, int to_step, const float* from, int from_step, int count) {
    const auto tile = [](const float* values, int step) {
      return host::Tile{DType::kFloat32, reinterpret_cast<std::byte*>(const_cast<float*>(values)),
                        0, step};
    };
    host::CopyTile(tile(to, to_step), tile(from, from_step), {1, count});
  }

  const Narrow& p_;
  std::span<const Window> outer_;
  const Window& last_;
  std::vector<float*> lines_;
  std::vector<float> values_;
  std::vector<Correlator> correlators_;  // One for each output channel.
  std::array<int64_t, kMaxSpatialAxes> position_ = {};
  std::array<float, kPiece> sums_ = {};
};

}  // namespace

bool IsNarrow(const Conv& conv, int64_t in_channels, int64_t out_channels) {
  constexpr int64_t kMostChannelPairs = 4;
  constexpr int64_t kMostLineValues = 1 << 17;  // They stay in the second-level cache.
  const Window& last = conv.windows.back();
  return conv.groups == 1 && in_channels * out_channels <= kMostChannelPairs &&
         last.stride() == 1 && last.out() >= Correlator::kBlock / 4 &&
         LineValues(last) <= kMostLineValues / CountLines(conv, in_channels);
}

void RunNarrow(const Conv& conv, const Narrow& problem,
               absl::FunctionRef<void(int64_t, int64_t)> finish) {
  const int64_t width = conv.windows.back().out();
  const int64_t row_pieces = CeilDiv(width, kPiece);
  const int64_t cost = problem.rows * width * CountLines(conv, problem.in_channels);
  host::ParallelFor(problem.rows * row_pieces, cost, [&](int64_t begin, int64_t end) {
    PieceMaker maker(conv, problem);
    for (int64_t piece = begin; piece < end; ++piece) {
      const int64_t row = piece / row_pieces;
      const int64_t first = piece % row_pieces * kPiece;
      const int64_t count = std::min<int64_t>(kPiece, width - first);
      maker.Run(row, first, static_cast<int>(count));
      finish((row * width + first) * problem.out_channels, count * problem.out_channels);
    }
  });
}

}  // namespace convlane::cpu
