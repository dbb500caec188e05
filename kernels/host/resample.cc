#include "kernels/host/resample.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>

namespace convlane::host {
namespace {

// A pixel's channels and a spare lane, so that they fill a vector.
template <class T>
using Lanes = std::array<T, 4>;

template <class Sum>
void AddProduct(Lanes<Sum>& sums, const Lanes<int> levels, Sum weight) {
#pragma omp simd
  for (int c = 0; c < 4; ++c) sums[c] += levels[c] * weight;
}

}  // namespace

Resampler::Resampler(const PrepareFrame& op, const FrameRow& frame)
    : op_(op), frame_(frame), passes_(PassesOf(op, frame)) {
  for (int i = passes_.across.begin(); i < passes_.across.end(); ++i) {
    across_.push_back(WeightsAt(passes_.across, i));
  }
}

Resampler::Weights Resampler::WeightsAt(const AxisFilter& filter, int i) {
  const FilterWindow window = filter.WindowAt(i);
  double total = 0;
  for (int at = window.first; at < window.end; ++at) total += filter.Weight(window, at);
  const WeightScale scale(total);
  Weights weights{window.first, std::vector<int>(window.end - window.first)};
  for (int at = window.first; at < window.end; ++at) {
    weights.values[at - window.first] = scale(filter.Weight(window, at));
  }
  return weights;
}

template <class Reader>
void Resampler::MakeLines(const Reader read, int begin, int end, TakeLine take) const {
  using Sum = std::conditional_t<sizeof(typename Reader::Sample) == 1, int32_t, int64_t>;
  const auto& [across, down] = passes_;
  const size_t shown = across_.size();
  const int bits = frame_.format.bits;

  const FilterWindow columns = across.WindowOver(across.begin(), across.end());
  std::vector<Lanes<int>> source(columns.end - columns.first);
  // The first pass's latest rows, as many as a window holds.
  const int ring_rows = std::min(down.most_taps(), down.WindowOver(begin, end).end);
  std::vector<Lanes<int>> ring(ring_rows * shown);
  const auto filtered = [&](int row) { return std::span(ring).subspan(row % ring_rows * shown); };
  const auto filter_row = [&](int row) {
    for (int x = columns.first, last = columns.end; x < last; ++x) {
      const Levels levels = read(x, row);
      source[x - columns.first] = {levels[0], levels[1], levels[2], 0};
    }
    Lanes<int>* to = filtered(row).data();
    for (const Weights& weights : across_) {
      const Lanes<int>* from = &source[weights.first - columns.first];
      Lanes<Sum> sums = {};
      for (const int weight : weights.values) AddProduct<Sum>(sums, *from++, weight);
#pragma omp simd
      for (int c = 0; c < 4; ++c) (*to)[c] = FilteredLevel(sums[c], bits);
      ++to;
    }
  };

  std::vector<Pixel> line(across.result_size());
  std::vector<Lanes<Sum>> sums(shown);
  for (int i = begin, next_row = 0; i < end; ++i) {
    std::ranges::fill(line, Padding(op_));
    if (i >= down.begin() && i < down.end()) {
      const Weights weights = WeightsAt(down, i);
      std::ranges::fill(sums, Lanes<Sum>{});
      for (int row = weights.first; const int weight : weights.values) {
        if (row >= next_row) filter_row(row);
        const Lanes<int>* from = filtered(row).data();
        for (Lanes<Sum>& pixel : sums) AddProduct<Sum>(pixel, *from++, weight);
        next_row = std::max(next_row, ++row);
      }
      for (size_t x = 0; x < shown; ++x) {
        line[across.begin() + x] = FilteredPixel(op_, frame_.format, sums[x]);
      }
    }
    take(i, line);
  }
}

void Resampler::MakeLines(int begin, int end, TakeLine take) const {
  VisitFilterInput(op_, frame_, [&](const auto read) { MakeLines(read, begin, end, take); });
}

}  // namespace convlane::host
