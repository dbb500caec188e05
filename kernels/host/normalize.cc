// Softmax and Normalize. Short lines of adjacent values are finished while they are in the
// first-level cache; anything else takes a pass for each reduction, and one for the formula.
#include <algorithm>
#include <array>
#include <vector>

#include "kernels/host/loops.h"
#include "kernels/host/totals.h"
#include "kernels/host/vector_math.h"

namespace convlane::host {
namespace {

using Maximum = Combiner<float, Reduction::kMax>;

bool HasShortLines(const View& x, int64_t axis) {
  return x.strides[axis] == 1 && x.shape[axis] <= kTileElements;
}

void SoftmaxOfLines(bool log, std::span<const Tile> tiles, Extent extent) {
  std::array<TileBuffer<float>, 2> buffers;
  const Rows<const float> x = buffers[1].Read(tiles[1], extent);
  const Rows<float> out = buffers[0].Prepare(tiles[0], extent);
  const int length = extent.columns;
  // The exponentials run over all rows at once, since a row's tail would be scalar.
  alignas(64) std::array<float, kTileElements> values;
  const Rows<float> powers = {values.data(), length};
  for (int row = 0; row < extent.rows; ++row) {
    const float most = ReduceRow<Maximum>(x[row], length);
#pragma omp simd
    for (int i = 0; i < length; ++i) out[row][i] = powers[row][i] = x[row][i] - most;
  }
  const int count = extent.rows * length;
#pragma omp simd
  for (int i = 0; i < count; ++i) values[i] = expf(values[i]);
  for (int row = 0; row < extent.rows; ++row) {
    const float sum = ReduceRow<Combiner<float, Reduction::kSum>>(powers[row], length);
    const float factor = log ? logf(sum) : 1 / sum;
#pragma omp simd
    for (int i = 0; i < length; ++i)
      out[row][i] = log ? out[row][i] - factor : powers[row][i] * factor;
  }
  buffers[0].Flush(tiles[0], extent);
}

struct Moments {
  static Moments Of(double sum, double squares, int64_t terms, float epsilon) {
    const double mean = sum / static_cast<double>(terms);
    const double variance = std::max(squares / static_cast<double>(terms) - mean * mean, 0.0);
    return {static_cast<float>(mean), static_cast<float>(1 / std::sqrt(variance + epsilon))};
  }

  float mean;
  float gain;  // One over the deviation.
};

constexpr auto kNormalize = [](float value, float mean, float gain, float scale, float bias) {
  return (value - mean) * gain * scale + bias;
};

void NormalizeLines(float epsilon, std::span<const Tile> tiles, Extent extent) {
  std::array<TileBuffer<float>, 4> buffers;
  const Rows<const float> x = buffers[1].Read(tiles[1], extent);
  const Rows<const float> scale = buffers[2].Read(tiles[2], extent);
  const Rows<const float> bias = buffers[3].Read(tiles[3], extent);
  const Rows<float> out = buffers[0].Prepare(tiles[0], extent);
  const int length = extent.columns;
  for (int row = 0; row < extent.rows; ++row) {
    const Moments moments = Moments::Of(ReduceRow<PowerSum<1>>(x[row], length),
                                        ReduceRow<PowerSum<2>>(x[row], length), length, epsilon);
#pragma omp simd
    for (int i = 0; i < length; ++i) {
      out[row][i] = kNormalize(x[row][i], moments.mean, moments.gain, scale[row][i], bias[row][i]);
    }
  }
  buffers[0].Flush(tiles[0], extent);
}

}  // namespace

void Compute(const Softmax& op, Arrays inputs, Arrays outputs) {
  const Array& x = inputs[0];
  const Array& out = outputs[0];
  if (HasShortLines(x.view, op.axis)) {
    return ForEachTileOfLines(
        std::array{out, x}, op.axis,
        [&](std::span<const Tile> tiles, Extent extent) { SoftmaxOfLines(op.log, tiles, extent); });
  }
  const Dims& shape = x.view.shape;
  Totals<float> maxima = ReduceBy<Maximum>(x, {op.axis});
  const Array maximum = maxima.array().BroadcastTo(shape);

  // The powers wait in the result, unless it would round them.
  std::vector<float> spare(out.view.dtype == DType::kFloat32 ? 0 : x.view.elements());
  Array powers = out;
  if (!spare.empty()) {
    powers = {reinterpret_cast<std::byte*>(spare.data()), Compacted(out.view)};
    powers.view.dtype = DType::kFloat32;
  }
  Map<float>(powers, [](float value, float most) { return expf(value - most); }, x, maximum);

  Totals<float> factors =
      Sum<float>(powers, {op.axis}, [&](double sum) { return op.log ? std::log(sum) : 1 / sum; });
  const Array factor = factors.array().BroadcastTo(shape);
  if (op.log) {
    Map<float>(
        out, [](float value, float most, float log_sum) { return value - most - log_sum; }, x,
        maximum, factor);
  } else {
    Map<float>(out, [](float power, float scale) { return power * scale; }, powers, factor);
  }
}

void Compute(const Normalize& op, Arrays inputs, Arrays outputs) {
  const Array& x = inputs[0];
  if (op.axes.size() == 1 && HasShortLines(x.view, op.axes[0])) {
    return ForEachTileOfLines(std::array{outputs[0], x, inputs[1], inputs[2]},
                              static_cast<int>(op.axes[0]),
                              [&](std::span<const Tile> tiles, Extent extent) {
                                NormalizeLines(op.epsilon, tiles, extent);
                              });
  }
  Totals<double> sums = ReduceBy<PowerSum<1>>(x, op.axes);
  Totals<double> squares = ReduceBy<PowerSum<2>>(x, op.axes);
  const int64_t terms = x.view.elements() / sums.size();
  Totals<float> means(x.view, op.axes, 0);
  Totals<float> gains(x.view, op.axes, 0);
  for (int64_t i = 0; i < sums.size(); ++i) {
    const Moments moments = Moments::Of(sums[i], squares[i], terms, op.epsilon);
    means[i] = moments.mean;
    gains[i] = moments.gain;
  }
  Map<float>(outputs[0], kNormalize, x, means.array().BroadcastTo(x.view.shape),
             gains.array().BroadcastTo(x.view.shape), inputs[1], inputs[2]);
}

}  // namespace convlane::host
