// Filter, on any views and pixel types.
// Strip:  up to 1,152 values wide, of 1, 2, 3, 4 or 8 interleaved channels, walked downwards.
// Path:   input row -convert, extend by the border-> ring of float lines -> 72 sums in registers
//         -convert-> output row. Each input value is converted once for each strip that needs it.
#include <immintrin.h>

#include <algorithm>
#include <array>
#include <vector>

#include "kernels/cpu/planners.h"
#include "kernels/host/parallel.h"
#include "kernels/ops/arithmetic.h"
#include "kernels/ops/formulas.h"

namespace convlane::cpu {
namespace {

using host::Array;
using host::Tile;

constexpr int kLanes = 8;
// Three vectors hold whole pixels of every depth, so three vectors of taps serve a whole line.
constexpr int kPatternVectors = 3;
constexpr int kPattern = kPatternVectors * kLanes;
constexpr int kBlockVectors = 3 * kPatternVectors;
constexpr int kBlock = kBlockVectors * kLanes;
constexpr int kStrip = 16 * kBlock;

struct Geometry {
  Geometry(const View& x, const View& taps)
      : channels(static_cast<int>(x.shape[1])),
        height(static_cast<int>(x.shape[2])),
        width(static_cast<int>(x.shape[3])),
        rows(static_cast<int>(taps.shape[1])),
        columns(static_cast<int>(taps.shape[2])) {
    if (x.strides[1] == 1) depth = channels <= 4 ? channels : kLanes;
  }

  int strip_pixels() const { return kStrip / depth; }
  int64_t strips() const { return CeilDiv(int64_t{width}, strip_pixels()); }
  int64_t chunks() const { return CeilDiv(int64_t{channels}, depth); }
  int line_values() const { return kStrip + (columns - 1) * depth; }

  int channels;
  int height;
  int width;
  int rows;
  int columns;
  int depth = 1;  // Channels that are filtered together: a chunk.
};

// `patterns` is [rows, columns, kPattern].
void CorrelateBlock(std::span<const float* const> lines, int offset, const float* patterns,
                    int columns, int depth, float* to) {
  __m256 sums[kBlockVectors] = {};  // std::array drops alignment.
  for (const float* line : lines) {
    const float* from = line + offset;
    for (int column = 0; column < columns; ++column, from += depth, patterns += kPattern) {
#pragma GCC unroll 9
      for (int64_t i = 0; i < kBlockVectors; ++i) {
        const __m256 taps = _mm256_loadu_ps(patterns + i % kPatternVectors * kLanes);
        sums[i] = _mm256_fmadd_ps(taps, _mm256_loadu_ps(from + i * kLanes), sums[i]);
      }
    }
  }
#pragma GCC unroll 9
  for (int64_t i = 0; i < kBlockVectors; ++i) _mm256_storeu_ps(to + offset + i * kLanes, sums[i]);
}

// One thread's walk down strips.
class StripFilter {
 public:
  StripFilter(Border border, const Geometry& geometry, const Array& x, const Array& taps,
              const Array& out)
      : border_(border),
        geometry_(geometry),
        x_(x),
        taps_(taps),
        out_(out),
        patterns_(int64_t{geometry.rows} * geometry.columns * kPattern),
        ring_(int64_t{geometry.rows} * geometry.line_values()) {}

  // `strip` counts through chunks, images and strips.
  void Run(int64_t strip, int first_y, int end_y) {
    const Geometry& g = geometry_;
    first_x_ = static_cast<int>(strip % g.strips()) * g.strip_pixels();
    pixels_ = std::min(g.strip_pixels(), g.width - first_x_);
    image_ = strip / g.strips() % x_.view.shape[0];
    SelectChannels(strip / g.strips() / x_.view.shape[0] * g.depth);

    std::array<const float*, Filter::kMaxTaps> lines = {};
    for (int row = 0; row < g.rows - 1; ++row) LoadLine(int64_t{first_y} + row);
    for (int64_t y = first_y; y < end_y; ++y) {
      LoadLine(y + g.rows - 1);
      for (int row = 0; row < g.rows; ++row) lines[row] = Line(y + row);
      for (int offset = 0; offset < pixels_ * g.depth; offset += kBlock) {
        CorrelateBlock(std::span(lines).first(g.rows), offset, patterns_.data(), g.columns, g.depth,
                       sums_.data());
      }
      CopyPixels(PixelsOf(out_, y, first_x_), PixelsOf(sums_.data()), pixels_);
    }
  }

 private:
  void SelectChannels(int64_t first) {
    if (first == first_channel_) return;
    first_channel_ = first;
    chunk_channels_ =
        static_cast<int>(std::min<int64_t>(geometry_.depth, geometry_.channels - first));
    const int64_t area = int64_t{geometry_.rows} * geometry_.columns;
    for (int lane = 0; lane < kPattern; ++lane) {
      const int64_t set = std::min(first + lane % geometry_.depth, taps_.view.shape[0] - 1);
      const float* taps = taps_.data<float>() + set * area;
      for (int64_t tap = 0; tap < area; ++tap) patterns_[tap * kPattern + lane] = taps[tap];
    }
  }

  // Lines are numbered from the top of the extended image.
  float* Line(int64_t line) { return &ring_[line % geometry_.rows * geometry_.line_values()]; }

  void LoadLine(int64_t line) {
    const Geometry& g = geometry_;
    const int y = BorderIndex(static_cast<int>(line - g.rows / 2), g.height, border_);
    if (y < 0) {
      std::fill_n(Line(line), g.line_values(), 0);
      return;
    }
    const int left = first_x_ - g.columns / 2;
    const int count = pixels_ + g.columns - 1;
    for (int i = 0, run = 1; i < count; i += run) {
      float* to = Line(line) + int64_t{i} * g.depth;
      const int x = BorderIndex(left + i, g.width, border_);
      run = x >= 0 && x == left + i ? std::min(count - i, g.width - x) : 1;
      if (x < 0) {
        std::fill_n(to, g.depth, 0);
      } else {
        CopyPixels(PixelsOf(to), PixelsOf(x_, y, x), run);
      }
    }
  }

  // Tiles of pixels by channels.
  Tile PixelsOf(float* values) const {
    return {DType::kFloat32, reinterpret_cast<std::byte*>(values), geometry_.depth, 1};
  }
  Tile PixelsOf(const Array& array, int64_t y, int64_t x) const {
    const Dims& strides = array.view.strides;
    const int64_t offset =
        image_ * strides[0] + first_channel_ * strides[1] + y * strides[2] + x * strides[3];
    return {array.view.dtype, array.data() + offset * SizeOf(array.view.dtype), strides[3],
            strides[1]};
  }

  void CopyPixels(const Tile& to, const Tile& from, int pixels) const {
    const auto flat = [&](const Tile& tile) {
      return tile.row_stride == chunk_channels_ && tile.column_stride == 1;
    };
    if (flat(to) && flat(from)) return CopyTile(to, from, {1, pixels * chunk_channels_});
    if (chunk_channels_ == kLanes) return CopyTile(to, from, {pixels, kLanes});
    CopyTile(to.Transposed(), from.Transposed(), {chunk_channels_, pixels});
  }

  Border border_;
  const Geometry& geometry_;
  const Array& x_;
  const Array& taps_;
  const Array& out_;
  std::vector<float> patterns_;
  std::vector<float> ring_;
  alignas(64) std::array<float, kStrip> sums_ = {};

  // Where the strip is.
  int64_t image_ = 0;
  int64_t first_channel_ = -1;
  int chunk_channels_ = 0;
  int first_x_ = 0;
  int pixels_ = 0;
};

void RunFilter(Border border, const Array& x, const Array& taps, const Array& out) {
  const Geometry g(x.view, taps.view);
  const int64_t strips = g.chunks() * x.view.shape[0] * g.strips();
  host::ParallelFor(strips * g.height, x.view.elements() * g.rows, [&](int64_t begin, int64_t end) {
    StripFilter filter(border, g, x, taps, out);
    for (int64_t strip = begin / g.height; strip * g.height < end; ++strip) {
      const int64_t top = strip * g.height;
      filter.Run(strip, static_cast<int>(std::max<int64_t>(begin - top, 0)),
                 static_cast<int>(std::min<int64_t>(end - top, g.height)));
    }
  });
}

}  // namespace

Task PlanFilter(const Step& step) {
  return TaskFor(step, {"strips", [step](const Bindings& bindings) {
                          RunFilter(std::get<Filter>(step.op()).border,
                                    Bind(step.input(0), bindings), Bind(step.input(1), bindings),
                                    Bind(step.output(), bindings));
                          return absl::OkStatus();
                        }});
}

}  // namespace convlane::cpu
