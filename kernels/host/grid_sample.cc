// GridSample, a pixel at a time, with its channels in the inner loop.
#include <algorithm>
#include <array>

#include "kernels/host/loops.h"
#include "kernels/host/parallel.h"
#include "kernels/ops/primitives/grid_sample_taps.h"

namespace convlane::host {

void Compute(const GridSample& op, Arrays inputs, Arrays outputs) {
  const auto pixels_like = [](Tensor& storage) {
    return Array{storage.mutable_bytes().data(), View::ChannelsLast(storage.type())};
  };
  Array x = inputs[0];
  std::optional<Tensor> x_storage;
  if (x.view.dtype != DType::kFloat32 || x.view.strides[1] != 1) {
    x = pixels_like(x_storage.emplace(x.view.type().WithDType(DType::kFloat32)));
    CopyArray(x, inputs[0]);
  }
  Tensor grid(inputs[1].view.type());
  CopyArray(Array::Of(grid), inputs[1]);
  Tensor result(outputs[0].view.type().WithDType(DType::kFloat32));

  const int axis_count = x.view.rank() - 2;
  std::array<SampledAxis, GridSample::kMaxAxes> axes;
  for (int i = 0; i < axis_count; ++i) {
    axes[i] = {static_cast<int>(x.view.shape.end()[-1 - i]),
               static_cast<int>(x.view.strides.end()[-1 - i])};
  }
  const int64_t channels = x.view.shape[1];
  const int64_t pixels = result.type().elements() / channels;
  ParallelFor(pixels, result.type().elements() * op.taps(), [&](int64_t begin, int64_t end) {
    VisitTapsAndAxes(op, axis_count, [&]<int kTaps, int kAxes>() {
      for (int64_t pixel = begin; pixel < end; ++pixel) {
        const float* image =
            x.data<float>() + pixel / (pixels / x.view.shape[0]) * x.view.strides[0];
        const float* position = &grid.values<float>()[pixel * kAxes];
        float* sums = &result.mutable_values<float>()[pixel * channels];
        std::fill_n(sums, channels, 0);
        ForEachTap<kTaps, kAxes>(
            op, axes.data(), [&](int i) { return position[i]; },
            [&](int64_t offset, float weight) {
#pragma omp simd
              for (int64_t i = 0; i < channels; ++i) sums[i] += weight * image[offset + i];
            });
      }
    });
  });
  CopyArray(outputs[0], pixels_like(result));
}

}  // namespace convlane::host
