// Implicit-GEMM convolution on mma.sync: FP16 with FP32 sums from sm_75 on, and FP32 as three
// TF32 products from sm_80 on.
// Tile:   four warps; see MmaTile. Small tiles give each warp a part of every stage's terms.
// Path:   windows gathered 16 bytes at a time -cp.async, or registers on sm_75-> swizzled shared
//         memory -ldmatrix-> mma.sync -> epilogue. Terms run through taps and channels without a
//         break, so few channels waste nothing.
// Order:  the first stages' weights load before the wait for earlier kernels.
// Limits: see MmaRefusal.
#include <array>

#include "kernels/cuda/common/kernel_table.cuh"
#include "kernels/cuda/conv/epilogue.cuh"
#include "kernels/cuda/conv/mma_kernel.h"
#include "kernels/cuda/ptx/basic.cuh"

namespace convlane::cuda::conv {
namespace {

#if __CUDA_ARCH__ >= 800
constexpr int kCapability = 80;
#else
constexpr int kCapability = 75;
#endif
constexpr int kRowsPerPass = kMmaThreads / 8;

extern __shared__ __align__(128) char shared[];

// The byte offset of a row's 16-byte vector, spread so that eight rows meet no bank twice.
__device__ __forceinline__ int Swizzled(int row, int vector) {
  return row * kMmaRowBytes + (vector ^ row % 8) * 16;
}

// Moves one thread's kCount vectors a stage to shared memory, kRowsPerPass rows apart. Without
// cp.async they wait in registers from Start until Land.
template <int kCount>
class Mover {
 public:
  template <bool kInHalves = false>
  __device__ __forceinline__ void Start(int i, int to, const char* from, int bytes) {
    if constexpr (kCapability >= 80) {
      const uint32_t address = SharedAddress(shared) + to + i * kRowsPerPass * kMmaRowBytes;
      kInHalves ? CopyAsyncInHalves(address, from, bytes) : CopyAsync(address, from, bytes);
    } else {
      held_[i] = bytes > 0 ? *reinterpret_cast<const uint4*>(from) : uint4{};
      to_ = to;
    }
  }

  // `bytes` of each vector are real channels.
  __device__ __forceinline__ void Land(int bytes) const {
    if constexpr (kCapability < 80) {
      const auto mask = [&](int word) {
        return bytes >= 4 * word + 4 ? ~0U : bytes > 4 * word ? 0xFFFFU : 0U;
      };
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        *reinterpret_cast<uint4*>(shared + to_ + i * kRowsPerPass * kMmaRowBytes) = {
            held_[i].x & mask(0), held_[i].y & mask(1), held_[i].z & mask(2), held_[i].w & mask(3)};
      }
    }
  }

 private:
  uint4 held_[kCount];
  int to_;
};

template <MmaTile kTile>
class Loader {
 public:
  __device__ __forceinline__ Loader(const MmaParams& p, const ChannelTile& channels,
                                    int first_pixel)
      : p_(p), channels_(channels) {
#pragma unroll
    for (int i = 0; i < kInputPasses; ++i) {
      const int pixel = first_pixel + Row() + i * kRowsPerPass;
      corners_[i] = CornerOf<3>(PlaceOf(pixel, p.geometry), p.geometry);
    }
  }

  __device__ __forceinline__ void StartWeights(int step, int stage) {
    const int bytes = step < p_.steps ? 16 : 0;
    const int64_t row =
        int64_t{bytes > 0 ? step : 0} * p_.sections.Rows() + channels_.first_row + Row();
    const char* from = static_cast<const char*>(p_.weights) + row * kMmaRowBytes + Vector() * 16;
    const int to = stage * kTile.StageBytes() + Swizzled(kTile.Pixels() + Row(), Vector());
#pragma unroll
    for (int i = 0; i < kWeightPasses; ++i) {
      weights_.Start(i, to, from + i * kRowsPerPass * kMmaRowBytes, bytes);
    }
  }

  __device__ __forceinline__ void StartInput(int step, int stage) {
    const auto [tap, vector] = p_.vectors_per_tap.Divide(step * 8 + Vector());
    const int channel = channels_.first_in + vector * kVectorChannels;
    const int real_channels = min(max(p_.sections.all_in_channels - channel, 0), kVectorChannels);
    input_bytes_ = tap < p_.geometry.taps ? SizeOf(kTile.dtype) * real_channels : 0;
    const Position<3> reach = ReachOf<3>(tap, p_.geometry);
    const int to = stage * kTile.StageBytes() + Swizzled(Row(), Vector());
#pragma unroll
    for (int i = 0; i < kInputPasses; ++i) {
      const int bytes = IsInside(corners_[i], reach, p_.geometry) ? input_bytes_ : 0;
      // An offset that is used fits 32 bits, whatever its parts wrap to.
      const auto offset = static_cast<uint32_t>(corners_[i].offset + reach.offset + channel);
      input_.template Start<kTile.in_halves>(
          i, to,
          static_cast<const char*>(p_.input) + size_t{bytes > 0 ? offset : 0} * SizeOf(kTile.dtype),
          bytes);
    }
  }

  __device__ __forceinline__ void Land() const {
    input_.Land(input_bytes_);
    weights_.Land(16);
  }

 private:
  static constexpr int kVectorChannels = 16 / SizeOf(kTile.dtype);
  static constexpr int kInputPasses = kTile.Pixels() / kRowsPerPass;
  static constexpr int kWeightPasses = kTile.Channels() / kRowsPerPass;

  static __device__ __forceinline__ int Row() { return threadIdx.x / 8; }
  static __device__ __forceinline__ int Vector() { return threadIdx.x % 8; }

  const MmaParams& p_;
  const ChannelTile& channels_;
  Position<3> corners_[kInputPasses];
  Mover<kInputPasses> input_;
  Mover<kWeightPasses> weights_;
  int input_bytes_ = 0;
};

// A warp's place in the block.
struct Seat {
  int first_pixel;
  int first_channel;
  int depth;
};

template <MmaTile kTile>
__device__ __forceinline__ void MultiplyStage(float (&sums)[kTile.slices][kTile.chunks * 16],
                                              int stage, const Seat& seat) {
  const int lane = threadIdx.x % 32;
  const uint32_t base = SharedAddress(shared) + stage * kTile.StageBytes();
  const int input_row = seat.first_pixel + lane % 16;
  const int weight_row = kTile.Pixels() + seat.first_channel + lane / 16 * 8 + lane % 8;
#pragma unroll
  for (int part = 0; part < 4 / kTile.warps_deep; ++part) {
    const int vector = 2 * (part * kTile.warps_deep + seat.depth);
    uint32_t a[kTile.slices][4];
#pragma unroll
    for (int slice = 0; slice < kTile.slices; ++slice) {
      LoadMatrices(a[slice], base + Swizzled(input_row, vector + lane / 16) +
                                 slice * kChunkPixels * kMmaRowBytes);
    }
    uint32_t a_high[kTile.slices][4];
    if constexpr (kTile.dtype == DType::kFloat32) {
#pragma unroll
      for (int slice = 0; slice < kTile.slices; ++slice) SplitOffTf32(a_high[slice], a[slice]);
    }
#pragma unroll
    for (int pair = 0; pair < kTile.chunks * 2; ++pair) {
      uint32_t b[4];
      LoadMatrices(b,
                   base + Swizzled(weight_row, vector + lane / 8 % 2) + pair * 16 * kMmaRowBytes);
      uint32_t b_high[4];
      if constexpr (kTile.dtype == DType::kFloat32) SplitOffTf32(b_high, b);
#pragma unroll
      for (int i = 0; i < kTile.slices * 2; ++i) {
        const int slice = i / 2;
        const int k = i % 2 * 2;
        float* sum = sums[slice] + pair * 8 + 2 * k;
        if constexpr (kTile.dtype == DType::kFloat16) {
          WarpMultiply(sum, a[slice], b[k], b[k + 1]);
        } else {
          // From zero and small terms first, for tensor cores truncate as they add.
          float partial[4] = {};
          WarpMultiplyTf32(partial, a[slice], b_high[k], b_high[k + 1]);
          WarpMultiplyTf32(partial, a_high[slice], b[k], b[k + 1]);
          WarpMultiplyTf32(partial, a_high[slice], b_high[k], b_high[k + 1]);
#pragma unroll
          for (int j = 0; j < 4; ++j) sum[j] += partial[j];
        }
      }
    }
  }
}

// Leaves the whole sums with the warps at depth 0.
template <MmaTile kTile>
__device__ __forceinline__ void AddDepths(float (&sums)[kTile.slices][kTile.chunks * 16],
                                          const Seat& seat) {
  constexpr int kVectors = kTile.slices * kTile.chunks * 4;
  constexpr int kLayerThreads = kMmaThreads / kTile.warps_deep;
  const auto sums_at = [&](int i) {
    return sums[i / (kTile.chunks * 4)] + i % (kTile.chunks * 4) * 4;
  };
  float4* mine = reinterpret_cast<float4*>(shared + 4 * kScatterBytes) + threadIdx.x;
  if (seat.depth > 0) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i)
      StoreFour(mine + i * kMmaThreads, DType::kFloat32, sums_at(i));
  }
  __syncthreads();
  if (seat.depth > 0) return;
#pragma unroll
  for (int depth = 1; depth < kTile.warps_deep; ++depth) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      float four[4];
      LoadFour(four, mine + i * kMmaThreads + depth * kLayerThreads, DType::kFloat32);
#pragma unroll
      for (int j = 0; j < 4; ++j) sums_at(i)[j] += four[j];
    }
  }
}

template <MmaTile kTile>
__device__ __forceinline__ void RunBlock(const MmaParams& p) {
  const int stages = kCapability >= 80 ? p.stages : 2;
  const int warp = threadIdx.x / 32;
  const Seat seat = {warp % kTile.warps_down * kTile.slices * kChunkPixels,
                     warp / kTile.warps_down % kTile.warps_across * kTile.chunks * kChunkChannels,
                     warp / (kTile.warps_down * kTile.warps_across)};
  const auto [pixel_tile, channel_tile] = p.channel_tiles.Divide(blockIdx.x);
  const int first_pixel = pixel_tile * kTile.Pixels();
  const ChannelTile channels =
      ChannelTileAt(channel_tile, p.tiles_per_section, kTile.Channels(), p.sections);

  Loader<kTile> loader(p, channels, first_pixel);
  const int early_steps = min(stages - 1, p.steps);
  for (int step = 0; step < early_steps; ++step) loader.StartWeights(step, step);
  using Tile = WarpTile<kTile.slices, kTile.chunks>;
  typename Tile::Sums sums;
  const int bias_row =
      seat.depth == 0 ? channels.first_row + seat.first_channel : p.sections.Rows();
  Tile::Start(sums, p.epilogue.bias + BiasOfRow(bias_row));

  WaitForEarlierKernels();
#pragma unroll 1
  for (int step = 0; step < stages - 1; ++step) {
    if (step < early_steps) loader.StartInput(step, step);
    if constexpr (kCapability >= 80) CommitCopies();
  }
  loader.Land();
  ReleaseNextKernel();

#pragma unroll 1
  for (int step = 0, stage = 0, free = stages - 1; step < p.steps; ++step) {
    if constexpr (kCapability >= 80) {
      stages == kTile.stages ? WaitForCopies<kTile.stages - 2>() : WaitForCopies<0>();
    }
    __syncthreads();  // This stage has arrived, and every warp is done with the last.
    // Steps past the end read nothing. With no branch, their arithmetic hides among the products.
    loader.StartWeights(step + stages - 1, free);
    loader.StartInput(step + stages - 1, free);
    if constexpr (kCapability >= 80) CommitCopies();
    MultiplyStage<kTile>(sums, stage, seat);
    loader.Land();
    free = stage;
    stage = stage + 1 == stages ? 0 : stage + 1;
  }

  Tile output(p.epilogue,
              {.first_out = channels.first_out + seat.first_channel, .end_out = channels.end_out},
              [&](int slice, int half) {
                return PlaceOf(first_pixel + seat.first_pixel + slice * kChunkPixels + RowOf(half),
                               p.geometry);
              });
  if constexpr (kCapability >= 80) WaitForCopies<0>();
  __syncthreads();  // The stages' memory is used again below.
  if constexpr (kTile.warps_deep > 1) AddDepths<kTile>(sums, seat);
  if (seat.depth > 0) return;
  auto* scatter = reinterpret_cast<float*>(shared + warp * kScatterBytes);
  if constexpr (kTile.dtype == DType::kFloat32) {
    output.template Finish<Ending::kVectors, DType::kFloat32>(sums, scatter);
  } else {
    VisitEnding(p.epilogue.ending, [&]<Ending kEnding>() {
      output.template FetchResidual<kEnding>();
      output.template Finish<kEnding>(sums, scatter);
    });
  }
}

template <int kIndex>
__global__ void __launch_bounds__(kMmaThreads) MmaConv(const __grid_constant__ MmaParams p) {
  if constexpr ((kMmaTiles[kIndex].dtype == DType::kFloat16 && !kMmaTiles[kIndex].in_halves) ||
                kCapability >= 80) {
    RunBlock<kMmaTiles[kIndex]>(p);
  } else {
    __trap();
  }
}

}  // namespace

MmaKernel MmaKernelFor(int tile_index) {
  return KernelInRow<std::size(kMmaTiles)>(tile_index,
                                           [](auto row) { return &MmaConv<decltype(row)::value>; });
}

}  // namespace convlane::cuda::conv
