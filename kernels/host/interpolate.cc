// Interpolate. Each output row blends two input rows, and then neighbours within the blend.
#include <algorithm>
#include <vector>

#include "kernels/host/loops.h"
#include "kernels/host/parallel.h"

namespace convlane::host {
namespace {

// A weight of 0 is nearest-neighbour sampling, which the other value must not spoil.
float Blend(float a, float b, float weight) {
  return weight == 0 ? a : (1 - weight) * a + weight * b;
}

void BlendRuns(float* to, const float* a, const float* b, float weight, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = Blend(a[i], b[i], weight);
}

struct Sample {
  int64_t first = 0;
  int64_t second = 0;
  float weight = 0;
};

std::vector<Sample> ReadSamples(const Array& indices, const Array& weights, int64_t size) {
  std::vector<Sample> samples(indices.view.shape[0]);
  for (int64_t i = 0; i < std::ssize(samples); ++i) {
    const int64_t first =
        std::clamp<int64_t>(indices.data<int32_t>()[i * indices.view.strides[0]], 0, size - 1);
    samples[i] = {first, std::min(first + 1, size - 1),
                  weights.data<float>()[i * weights.view.strides[0]]};
  }
  return samples;
}

// Rows of floats that hold `depth` channels to a pixel: all of them, or one at a time.
class RowBlender {
 public:
  RowBlender(const Array& x, const Array& out, int depth)
      : x_(x),
        out_(out),
        depth_(depth),
        upper_(x.view.shape[3] * depth),
        lower_(upper_.size()),
        result_(out.view.shape[3] * depth) {}

  void Run(int64_t image, int64_t channel, int64_t y, Sample row, std::span<const Sample> columns) {
    const float* line = Read(image, channel, row.first, upper_);
    if (row.weight != 0) {
      BlendRuns(upper_.data(), line, Read(image, channel, row.second, lower_), row.weight,
                std::ssize(upper_));
      line = upper_.data();
    }
    const Tile target = RowOf(out_, image, channel, y);
    float* to = IsPacked(target) ? reinterpret_cast<float*>(target.data) : result_.data();
    for (const Sample& column : columns) {
      if (depth_ == 1) {
        *to = Blend(line[column.first], line[column.second], column.weight);
      } else {
        BlendRuns(to, line + column.first * depth_, line + column.second * depth_, column.weight,
                  depth_);
      }
      to += depth_;
    }
    if (!IsPacked(target)) CopyTile(target, Packed(result_), ExtentOf(out_));
  }

 private:
  // Pixels by channels, or one row of pixels.
  Tile RowOf(const Array& array, int64_t image, int64_t channel, int64_t y) const {
    const View& view = array.view;
    const int64_t offset =
        image * view.strides[0] + channel * view.strides[1] + y * view.strides[2];
    std::byte* data = array.data() + offset * SizeOf(view.dtype);
    if (depth_ == 1) return {view.dtype, data, 1, view.strides[3]};
    return {view.dtype, data, view.strides[3], view.strides[1]};
  }
  Extent ExtentOf(const Array& array) const {
    const int width = static_cast<int>(array.view.shape[3]);
    return depth_ == 1 ? Extent{1, width} : Extent{width, depth_};
  }
  Tile Packed(std::vector<float>& values) const {
    return {DType::kFloat32, reinterpret_cast<std::byte*>(values.data()), depth_};
  }
  bool IsPacked(const Tile& tile) const {
    return tile.dtype == DType::kFloat32 && tile.row_stride == depth_ && tile.column_stride == 1;
  }

  const float* Read(int64_t image, int64_t channel, int64_t y, std::vector<float>& spare) const {
    const Tile row = RowOf(x_, image, channel, y);
    if (IsPacked(row)) return reinterpret_cast<const float*>(row.data);
    CopyTile(Packed(spare), row, ExtentOf(x_));
    return spare.data();
  }

  const Array& x_;
  const Array& out_;
  int depth_;
  std::vector<float> upper_;
  std::vector<float> lower_;
  std::vector<float> result_;
};

}  // namespace

void Compute(const Interpolate& /*op*/, Arrays inputs, Arrays outputs) {
  const Array& x = inputs[0];
  const View& out = outputs[0].view;
  const std::vector<Sample> rows = ReadSamples(inputs[1], inputs[2], x.view.shape[2]);
  const std::vector<Sample> columns = ReadSamples(inputs[3], inputs[4], x.view.shape[3]);
  const int depth = out.strides[1] == 1 ? static_cast<int>(out.shape[1]) : 1;
  const int64_t planes = out.shape[1] / depth;
  const int64_t height = out.shape[2];
  ParallelFor(out.shape[0] * planes * height, out.elements(), [&](int64_t begin, int64_t end) {
    RowBlender blender(x, outputs[0], depth);
    for (int64_t i = begin; i < end; ++i) {
      blender.Run(i / height / planes, i / height % planes, i % height, rows[i % height], columns);
    }
  });
}

}  // namespace convlane::host
