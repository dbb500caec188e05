// Resizes frames of any size and format with antialiasing, pads and normalises them. sm_75 and up.
// Tile:   8x16 pixels of one frame's result, from as many patches of 96x96 of the frame as they
//         span: one for 1080p to 224x224. Deeper than 8 bits, the first pass takes the low bytes
//         and the high ones in turn.
// Path:   frame -> patch in shared memory -> first pass, a warp to a column and a lane to a row, so
//         that a warp shares its weights -> shared memory -> second pass, a thread to a pixel.
// Limits: at most 65,535 frames.

#include "kernels/cuda/common/warp.cuh"
#include "kernels/cuda/ptx/basic.cuh"
#include "kernels/cuda/vision/store_pixel.cuh"
#include "kernels/ops/arithmetic.h"
#include "kernels/ops/vision/frame_resampling.h"

namespace convlane::cuda {
namespace {

using Shared = ResampleShared;
constexpr int kTileColumns = Shared::kTileColumns;
constexpr int kTileRows = Shared::kTileRows;
constexpr int kPatchColumns = Shared::kPatchColumns;
static_assert(Shared::kThreads == kTileColumns * kWarp);
static_assert(sizeof(Shared) <= 64 * 1024, "Turing has 64 KiB of shared memory a block");

// A pixel in shared memory.
template <class Sample>
struct alignas(4 * sizeof(Sample)) Packed {
  using Word = std::conditional_t<sizeof(Sample) == 1, uint32_t, uint64_t>;
  static constexpr int kBits = 8 * sizeof(Sample);

  Word word;

  __device__ static Packed Of(const Levels& levels) {
    const auto shifted = [&](int c) { return static_cast<Word>(levels[c]) << c * kBits; };
    return {shifted(0) + shifted(1) + shifted(2)};
  }
};

// Sums of weighted pixels.
template <class Sample>
class PixelSum;

// Masking would take a third of the arithmetic, so each channel's sum takes in the channels above
// it too, modulo 2^32, and sheds them at the end.
template <>
class PixelSum<uint8_t> {
 public:
  __device__ void Add(Packed<uint8_t> pixel, int weight) {
#pragma unroll
    for (int c = 0; c < 3; ++c) sums_[c] += (pixel.word >> c * 8) * static_cast<uint32_t>(weight);
  }
  __device__ int32_t operator[](int c) const {
    return static_cast<int32_t>(c < 2 ? sums_[c] - (sums_[c + 1] << 8) : sums_[c]);
  }

 private:
  uint32_t sums_[3] = {};
};

template <>
class PixelSum<uint16_t> {
 public:
  __device__ void Add(Packed<uint16_t> pixel, int weight) {
#pragma unroll
    for (int c = 0; c < 3; ++c)
      sums_[c] += int64_t{weight} * static_cast<uint16_t>(pixel.word >> c * 16);
  }
  __device__ int64_t operator[](int c) const { return sums_[c]; }

 private:
  int64_t sums_[3] = {};
};

// The part of a window that lies in a patch, counted from the patch's edge.
struct Span {
  int begin;
  int end;
};

// The weights of one pixel of the result, which kLanes adjacent lanes work out together.
template <int kLanes>
class SharedWindow {
 public:
  __device__ SharedWindow(const AxisFilter& filter, int i)
      : filter_(filter), window_(filter.WindowAt(i)), scale_(Total()) {}

  __device__ bool is_padding() const { return window_.first == window_.end; }

  __device__ Span In(int patch_first, int patch_size) const {
    return {max(window_.first - patch_first, 0), min(window_.end - patch_first, patch_size)};
  }

  // Those outside the window are zero.
  __device__ void Write(int patch_first, const Span& span, int* weights) const {
#pragma unroll 1
    for (int i = span.begin + Lane(); i < span.end; i += kLanes) {
      const int at = patch_first + i;
      const int weight = scale_(filter_.Weight(window_, at));
      weights[i] = at >= window_.first && at < window_.end ? weight : 0;
    }
  }

 private:
  __device__ static int Lane() { return static_cast<int>(threadIdx.x % kLanes); }

  __device__ double Total() const {
    double total = 0;
#pragma unroll 1
    for (int at = window_.first + Lane(); at < window_.end; at += kLanes) {
      total += filter_.Weight(window_, at);
    }
#pragma unroll
    for (int mask = 1; mask < kLanes; mask *= 2) total += FromLaneXor(total, mask);
    return total;
  }

  const AxisFilter& filter_;
  FilterWindow window_;
  WeightScale scale_;
};

using Bytes = Packed<uint8_t>;
constexpr int kRows = Shared::kPatchRows;
constexpr int kRowGroups = kRows / kWarp;

template <class Sample>
__device__ Bytes BytesOf(const Levels& levels, int byte) {
  if constexpr (sizeof(Sample) == 1) return Bytes::Of(levels);
  const auto of = [&](int c) { return levels[c] >> 8 * byte & UINT8_MAX; };
  return Bytes::Of({of(0), of(1), of(2)});
}

// Loads one byte of each sample in the patch at `left`, `top`. Past the tile's last column and row,
// it repeats them.
template <class Reader>
__device__ void LoadPatch(const Reader& read, int byte, int left, int top, int right, int bottom,
                          Bytes* patch) {
  // A thread's loads of a round are all in flight before its first store.
  constexpr int kDown = 4;
  constexpr int kAcross = kPatchColumns / kWarp;
  const int lane = static_cast<int>(threadIdx.x % kWarp);
  const int warp = static_cast<int>(threadIdx.x / kWarp);
#pragma unroll 1
  for (int row = warp * kDown; row < min(bottom - top, kRows); row += kDown * kTileColumns) {
    Bytes pixels[kDown * kAcross];
#pragma unroll
    for (int i = 0; i < kDown * kAcross; ++i) {
      pixels[i] =
          BytesOf<typename Reader::Sample>(read(min(left + i % kAcross * kWarp + lane, right - 1),
                                                min(top + row + i / kAcross, bottom - 1)),
                                           byte);
    }
#pragma unroll
    for (int i = 0; i < kDown * kAcross; ++i) {
      patch[(row + i / kAcross) * Shared::kPatchPitch + i % kAcross * kWarp + lane] = pixels[i];
    }
  }
}

// The first pass, over every 32nd row from `rows` on. `span` is a multiple of four at both ends.
__device__ void FilterRows(const Bytes* rows, const int* weights, const Span& span,
                           PixelSum<uint8_t> (&sums)[kRowGroups]) {
#pragma unroll 1
  for (int at = span.begin; at < span.end; at += 4) {
    const auto four = BitCast<std::array<int, 4>>(*reinterpret_cast<const int4*>(weights + at));
#pragma unroll
    for (int i = 0; i < 4 * kRowGroups; ++i) {
      sums[i / 4].Add(rows[i / 4 * kWarp * Shared::kPatchPitch + at + i % 4], four[i % 4]);
    }
  }
}

// This thread's pixel of the tile, if the tile has one for it.
template <class Sample>
__device__ Pixel ResampleTile(const PrepareFrame& op, Shared& shared) {
  using Stored = Packed<Sample>;
  constexpr int kBytes = sizeof(Sample);
  auto* patch = reinterpret_cast<Bytes*>(shared.patch);
  auto* filtered = reinterpret_cast<Stored*>(shared.filtered);
  const int thread = static_cast<int>(threadIdx.x);
  const int lane = thread % kWarp;
  const int warp = thread / kWarp;
  const int own_row = thread / kTileColumns;

  const FrameFormat& format = shared.frame.format;
  const Passes& passes = shared.passes;
  const FilterWindow& columns = shared.columns;
  const FilterWindow& rows = shared.rows;
  const SharedWindow<kWarp> across(passes.across, shared.tile_x + warp);
  const SharedWindow<kTileColumns> down(passes.down,
                                        own_row < kTileRows ? shared.tile_y + own_row : -1);

  PixelSum<Sample> pixel;
  for (int top = rows.first; top < rows.end; top += kRows) {
    PixelSum<uint8_t> sums[kBytes][kRowGroups];
    for (int left = columns.first; left < columns.end; left += kPatchColumns) {
#pragma unroll 1
      for (int byte = 0; byte < kBytes; ++byte) {
        const FrameRow frame = shared.frame;
        __builtin_assume(__isGlobal(frame.data));
        VisitFilterInput(op, frame, [&]<class Reader>(const Reader& read) {
          if constexpr (std::is_same_v<typename Reader::Sample, Sample>) {
            LoadPatch(read, byte, left, top, columns.end, rows.end, patch);
          }
        });
        Span span = across.In(left, kPatchColumns);
        span = {span.begin & ~3, (span.end + 3) & ~3};
        if (byte == 0) across.Write(left, span, shared.across_weights[warp]);
        __syncthreads();
        FilterRows(patch + lane * Shared::kPatchPitch, shared.across_weights[warp], span, sums[0]);
        // With no index that varies, they stay in registers.
        if constexpr (kBytes > 1) std::swap(sums[0], sums[1]);
        __syncthreads();
      }
    }

#pragma unroll
    for (int group = 0; group < kRowGroups; ++group) {
      const auto level = [&](int c) {
        const int32_t low = sums[0][group][c];
        if constexpr (kBytes == 1) return FilteredLevel(low, format.bits);
        return FilteredLevel(int64_t{sums[kBytes - 1][group][c]} * 256 + low, format.bits);
      };
      filtered[(group * kWarp + lane) * Shared::kFilteredPitch + warp] =
          Stored::Of({level(0), level(1), level(2)});
    }
    const Span span = down.In(top, kRows);
    int* weights = shared.down_weights[own_row % kTileRows];
    down.Write(top, span, weights);
    __syncthreads();
#pragma unroll 4
    for (int i = span.begin; i < span.end; ++i) {
      pixel.Add(filtered[i * Shared::kFilteredPitch + thread % kTileColumns], weights[i]);
    }
    // The next patch's barriers come before these are written again.
  }

  const int x = shared.tile_x + thread % kTileColumns;
  const bool is_padding =
      down.is_padding() || x < passes.across.begin() || x >= passes.across.end();
  return is_padding ? Padding(op) : FilteredPixel(op, format, pixel);
}

__device__ void FindTile(const PrepareFrameParams& p, Shared& shared) {
  const FrameRow frame = p.table[blockIdx.z];
  const Passes passes = PassesOf(p.op, frame);
  const int tiles_across = CeilDiv(passes.across.result_size(), kTileColumns);
  const int x = static_cast<int>(blockIdx.x) % tiles_across * kTileColumns;
  const int y = static_cast<int>(blockIdx.x) / tiles_across * kTileRows;
  shared.frame = frame;
  shared.passes = passes;
  shared.tile_x = x;
  shared.tile_y = y;
  shared.columns = passes.across.WindowOver(x, x + kTileColumns);
  shared.rows = passes.down.WindowOver(y, y + kTileRows);
}

__global__ void __launch_bounds__(Shared::kThreads, 3)
    ResampleFrames(const __grid_constant__ PrepareFrameParams p) {
  extern __shared__ Shared resample_shared[];
  Shared& shared = resample_shared[0];
  const int thread = static_cast<int>(threadIdx.x);
  AwaitInputs();
  if (thread == 0) FindTile(p, shared);
  __syncthreads();

  Pixel pixel = Padding(p.op);
  if (shared.columns.first < shared.columns.end && shared.rows.first < shared.rows.end) {
    pixel = shared.frame.format.bits > 8 ? ResampleTile<uint16_t>(p.op, shared)
                                         : ResampleTile<uint8_t>(p.op, shared);
  }

  const int x = shared.tile_x + thread % kTileColumns;
  const int y = shared.tile_y + thread / kTileColumns;
  if (thread >= kTileColumns * kTileRows || x >= shared.passes.across.result_size() ||
      y >= shared.passes.down.result_size()) {
    return;
  }
  const bool transposed = IsTransposed(shared.frame);
  VisitResult(p, transposed ? y : x, transposed ? x : y,
              [&](auto* to) { StorePixel(p, to, pixel); });
}

}  // namespace

PrepareFrameKernel GetResampleKernel() { return ResampleFrames; }

}  // namespace convlane::cuda
