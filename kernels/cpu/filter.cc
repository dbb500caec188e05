// Filter, on any views and pixel types.
// Strip:  up to 1,152 values wide, of 1, 2, 3, 4 or 8 interleaved channels, walked downwards.
// Path:   input row -convert, extend by the border-> ring of float lines -> two rows of sums
//         -convert-> output rows. Each input value is converted once for each strip that needs it.
//         Taps that are a column times a row, as blurs are, have that row applied before the ring.
#include <algorithm>
#include <array>
#include <cfloat>
#include <cmath>
#include <optional>
#include <vector>

#include "kernels/cpu/correlate.h"
#include "kernels/cpu/planners.h"
#include "kernels/host/parallel.h"
#include "kernels/ops/arithmetic.h"
#include "kernels/ops/formulas.h"

namespace convlane::cpu {
namespace {

using host::Array;
using host::Tile;

constexpr int kLanes = 8;
constexpr int kStrip = 8 * Correlator::kBlock;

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
  int line_values() const { return RoundUp(kStrip + (columns - 1) * depth, 16); }

  int channels;
  int height;
  int width;
  int rows;
  int columns;
  int depth = 1;  // Channels that are filtered together: a chunk.
};

// [sets, rows] and [sets, columns].
struct Factors {
  std::vector<float> down;
  std::vector<float> across;
};

// Appends one set's factors, and says whether their products are the taps but for rounding.
bool AddFactors(std::span<const float> taps, size_t columns, Factors& factors) {
  const auto magnitude = [](float tap) { return std::abs(tap); };
  const size_t peak = std::ranges::max_element(taps, {}, magnitude) - taps.begin();
  const std::span row = taps.subspan(peak - peak % columns, columns);
  // Its least tap becomes a power of two, so that whole numbers stay exact. The row's sum of
  // magnitudes becomes at most 1, so that the first pass cannot overflow.
  double unit = magnitude(taps[peak]);
  double sum = 0;
  for (const float tap : row) {
    if (tap != 0) unit = std::min<double>(unit, magnitude(tap));
    sum += magnitude(tap);
  }
  if (!std::isnormal(sum)) return false;
  unit = std::ldexp(unit, std::ilogb(sum / unit) + 1);
  for (const float tap : row) factors.across.push_back(static_cast<float>(tap / unit));
  const std::span across = std::span(factors.across).last(columns);
  for (size_t first = 0; first < taps.size(); first += columns) {
    const float down =
        factors.down.emplace_back(taps[first + peak % columns] / across[peak % columns]);
    for (size_t column = 0; column < columns; ++column) {
      const float tap = taps[first + column];
      const double error = std::abs(double{down} * across[column] - tap);
      if (!(error <= 4 * FLT_EPSILON * magnitude(tap) + FLT_MIN)) return false;
    }
  }
  return true;
}

std::optional<Factors> Separate(std::span<const float> taps, const Geometry& g) {
  const size_t area = int64_t{g.rows} * g.columns;
  if (area < size_t{2} * (g.rows + g.columns)) return std::nullopt;
  Factors factors;
  for (size_t first = 0; first < taps.size(); first += area) {
    if (!AddFactors(taps.subspan(first, area), g.columns, factors)) return std::nullopt;
  }
  return factors;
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
        lines_(int64_t{geometry.rows + 2} * geometry.line_values()) {}

  // `strip` counts through chunks, images and strips.
  void Run(int64_t strip, int first_y, int end_y) {
    const Geometry& g = geometry_;
    first_x_ = static_cast<int>(strip % g.strips()) * g.strip_pixels();
    pixels_ = std::min(g.strip_pixels(), g.width - first_x_);
    image_ = strip / g.strips() % x_.view.shape[0];
    SelectChannels(strip / g.strips() / x_.view.shape[0] * g.depth);

    std::array<const float*, Filter::kMaxTaps + 1> lines = {};
    int64_t loaded = first_y;
    for (int64_t y = first_y; y < end_y; y += 2) {
      while (loaded <= y + g.rows) AddToRing(loaded++);
      for (int row = 0; row <= g.rows; ++row) lines[row] = Line(y + row);
      from_ring_->RunTwo(lines, pixels_ * g.depth, {sums_[0].data(), sums_[1].data()});
      for (int row = 0; row < 2 && y + row < end_y; ++row) {
        if (y + row + 2 < end_y) Prefetch(PixelsOf(out_, y + row + 2, first_x_));
        CopyPixels(PixelsOf(out_, y + row, first_x_), PixelsOf(sums_[row].data()), pixels_);
      }
    }
  }

 private:
  void SelectChannels(int64_t first) {
    if (first == first_channel_) return;
    const Geometry& g = geometry_;
    first_channel_ = first;
    chunk_channels_ = static_cast<int>(std::min<int64_t>(g.depth, g.channels - first));
    const int64_t area = int64_t{g.rows} * g.columns;
    const int64_t sets = taps_.view.shape[0];
    std::vector<float> taps;
    for (int lane = 0; lane < (sets == 1 ? 1 : g.depth); ++lane) {
      const float* set = taps_.data<float>() + std::min(first + lane, sets - 1) * area;
      taps.insert(taps.end(), set, set + area);
    }
    if (const std::optional<Factors> factors = Separate(taps, g)) {
      into_ring_.emplace(factors->across, 1, g.columns, g.depth);
      from_ring_.emplace(factors->down, g.rows, 1, g.depth);
    } else {
      into_ring_.reset();
      from_ring_.emplace(taps, g.rows, g.columns, g.depth);
    }
  }

  // Lines are numbered from the top of the extended image. A spare one follows the ring.
  float* Line(int64_t line) { return Slot(line % (geometry_.rows + 1)); }
  float* Slot(int64_t slot) { return &lines_[slot * geometry_.line_values()]; }

  void AddToRing(int64_t line) {
    if (!into_ring_) return LoadLine(line, Line(line));
    float* const spare = Slot(geometry_.rows + 1);
    LoadLine(line, spare);
    into_ring_->Run(std::array<const float*, 1>{spare}, pixels_ * geometry_.depth, Line(line));
  }

  void LoadLine(int64_t line, float* values) const {
    const Geometry& g = geometry_;
    const int y = BorderIndex(static_cast<int>(line - g.rows / 2), g.height, border_);
    if (y < 0) {
      std::fill_n(values, g.line_values(), 0);
      return;
    }
    if (y + 2 < g.height) Prefetch(PixelsOf(x_, y + 2, first_x_));
    const int left = first_x_ - g.columns / 2;
    const int count = pixels_ + g.columns - 1;
    for (int i = 0, run = 1; i < count; i += run) {
      float* to = values + int64_t{i} * g.depth;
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

  // A strip's rows are too short for the core to see them coming.
  void Prefetch(const Tile& tile) const {
    if (tile.row_stride != chunk_channels_) return;
    for (const std::byte* at = tile.data; at < tile.At(pixels_, 0); at += 64)
      __builtin_prefetch(at);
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
  std::optional<Correlator> into_ring_;
  std::optional<Correlator> from_ring_;
  std::vector<float> lines_;
  alignas(64) std::array<std::array<float, kStrip>, 2> sums_ = {};

  // Where the strip is.
  int64_t image_ = 0;
  int64_t first_channel_ = -1;
  int chunk_channels_ = 0;
  int first_x_ = 0;
  int pixels_ = 0;
};

void RunFilter(Border border, const Array& x, const Array& taps, const Array& out) {
  const host::FlushSubnormals flush;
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
