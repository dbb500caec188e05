// Implicit-GEMM convolution on wgmma and TMA: FP16 with FP32 sums, or FP32 as three TF32 products.
// sm_90a.
// Block:  one warp loads input, one loads weights, one or two warpgroups compute. It keeps one tile
//         of channels and walks over tiles of pixels. A cluster may split one tile's sum.
// Path:   input -TMA-> shared -> wgmma -> registers -> epilogue -> output. With a halo, a tap is
//         the same patch with its descriptor shifted; the swizzle follows absolute addresses.
// Order:  weights load before the wait for earlier kernels; the input only after it.
// Limits: see WgmmaRefusal.
#include <array>

#include "kernels/cuda/conv/epilogue.cuh"
#include "kernels/cuda/conv/kernel_table.cuh"
#include "kernels/cuda/conv/wgmma_kernel.h"
#include "kernels/cuda/ptx.cuh"
#include "kernels/cuda/ptx_hopper.cuh"

namespace convlane::cuda::conv {
namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

extern __shared__ __align__(1024) char shared[];

__device__ __forceinline__ uint32_t BarrierAt(const WgmmaParams& p, int index) {
  return SharedAddress(shared) + p.barrier_offset + index * 8;
}

// Descriptors name shared memory in 16-byte units, without the block's rank in its cluster.
constexpr uint32_t kInBlock = 0x3FFFF;

__device__ __forceinline__ uint32_t UnitsToAddress(uint32_t units) {
  return (SharedAddress(shared) & ~kInBlock) + units * 16;
}

// A position in a queue of stages. A stage's "free" barrier lies kMaxStages after its "full" one.
class Cursor {
 public:
  __device__ __forceinline__ explicit Cursor(const Stages& stages) : stages_(stages) { Rewind(); }

  __device__ __forceinline__ void Rewind() {
    full_ = SharedAddress(shared) + stages_.barrier_offset;
    units_ = ((SharedAddress(shared) & kInBlock) + stages_.offset) >> 4;
    left_ = stages_.count;
  }
  __device__ __forceinline__ void Advance() {
    full_ += 8;
    units_ += stages_.pitch >> 4;
    if (--left_ == 0) Rewind(), parity_ ^= stages_.refilled;
  }
  __device__ __forceinline__ void Skip(int steps) {
    const auto [laps, index] = stages_.divisor.Divide(stages_.count - left_ + steps);
    Rewind();
    full_ += 8 * index;
    units_ += (stages_.pitch >> 4) * index;
    left_ -= index;
    parity_ ^= laps & stages_.refilled;
  }

  __device__ __forceinline__ void WaitUntilFull() const { WaitForPhase(full_, parity_); }
  // Waits until the stage is free, and announces the bytes that will fill it.
  __device__ __forceinline__ void Claim() const {
    if (stages_.refilled) WaitForPhase(free(), parity_ ^ 1);
    ArriveExpecting(full_, stages_.bytes);
  }

  __device__ __forceinline__ uint32_t full() const { return full_; }
  __device__ __forceinline__ uint32_t free() const { return full_ + 8 * kMaxStages; }
  __device__ __forceinline__ uint32_t units() const { return units_; }
  __device__ __forceinline__ uint32_t address() const { return UnitsToAddress(units_); }

 private:
  const Stages& stages_;
  uint32_t full_;
  uint32_t units_;
  int left_;
  int parity_ = 0;
};

// This block's part of the work. The grid is splits x channel tiles x walkers over pixels.
struct Share {
  ChannelTile channels;
  int first_step;
  int end_step;
};

__device__ __forceinline__ int FirstSubtile(const WgmmaParams& p, int tile) {
  return (p.reverse ? p.tiles - 1 - tile : tile) * p.subtiles_per_tile;
}

// A patch's top left output pixel, as x, y, 0, image.
__device__ __forceinline__ int4 PatchAt(const WgmmaParams& p, int subtile) {
  const auto [rest, across] = p.patches_across.Divide(subtile);
  const auto [image, down] = p.patches_down.Divide(rest);
  return {across * kPatchSide, down * kPatchSide, 0, image};
}

// Where a subtile's first window starts in the input, as x, y, z, image.
__device__ __forceinline__ int4 InputCorner(const WgmmaParams& p, int subtile) {
  if (p.load == Load::kRows) return {subtile * kSubtilePixels, 0, 0, 0};
  if (p.load == Load::kHalo) {
    const int4 patch = PatchAt(p, subtile);
    return {patch.x - p.geometry.axes[0].pad, patch.y - p.geometry.axes[1].pad, 0, patch.w};
  }
  const Place place = PlaceOf(subtile * kSubtilePixels, p.geometry);
  const Position<3> corner = CornerOf<3>(place, p.geometry);
  return {corner.at[0], corner.at[1], corner.at[2], place.image};
}

__device__ __forceinline__ Place OutputPlace(const WgmmaParams& p, int subtile, int row) {
  if (p.load != Load::kHalo) return PlaceOf(subtile * kSubtilePixels + row, p.geometry);
  const int4 patch = PatchAt(p, subtile);
  const int x = patch.x + row % kPatchSide;
  const int y = patch.y + row / kPatchSide;
  const int width = p.geometry.axes[0].out.value();
  const bool inside = subtile < p.subtiles && x < width && y < p.geometry.axes[1].out.value();
  return {patch.w, inside ? y * width + x : -1};
}

// Walks the taps of each slab of channels in turn, with no division.
struct TermCounter {
  int channel;
  int tap[3];  // Times the dilation.

  __device__ __forceinline__ void Advance(const WgmmaParams& p) {
    if (p.load > Load::kHalo) {
#pragma unroll
      for (int i = 0; i < 3; ++i) {
        const Axis& axis = p.geometry.axes[i];
        tap[i] += axis.dilation;
        if (tap[i] < axis.taps.value() * axis.dilation) return;
        tap[i] = 0;
      }
    }
    channel += p.slab_channels;
  }
};

// Run by one thread.
template <int kMostSubtiles>
__device__ __forceinline__ void LoadInput(const CUtensorMap* map, const WgmmaParams& p,
                                          const Share& share) {
  const auto [slab, tap] = p.loads_per_slab.Divide(share.first_step * p.loads_per_step);
  const Position<3> reach = ReachOf<3>(tap, p.geometry);
  const TermCounter first_term = {share.channels.first_in + slab * p.slab_channels,
                                  {reach.at[0], reach.at[1], reach.at[2]}};
  Cursor cursor(p.input_stages);
  for (int tile = blockIdx.z; tile < p.tiles; tile += gridDim.z) {
    int4 corners[kMostSubtiles];
#pragma unroll
    for (int i = 0; i < kMostSubtiles; ++i) {
      // A subtile beyond the output repeats the last one, and is not stored.
      corners[i] = InputCorner(p, min(FirstSubtile(p, tile) + i, p.subtiles - 1));
    }
    TermCounter term = first_term;
#pragma unroll 1
    for (int step = share.first_step; step < share.end_step; ++step) {
      cursor.Claim();
      uint32_t to = cursor.address();
      if (step == share.first_step && tile == blockIdx.z) WaitForEarlierKernels();
#pragma unroll 1
      for (int load = 0; load < p.loads_per_step; ++load, term.Advance(p)) {
        const ushort3 shift = make_ushort3(term.tap[0], term.tap[1], term.tap[2]);
#pragma unroll
        for (int i = 0; i < kMostSubtiles; ++i, to += p.subtile_pitch) {
          if (i > 0 && i >= p.subtiles_per_tile) break;
          if (p.load <= Load::kHalo) {
            LoadBox(to, map, cursor.full(), term.channel, corners[i]);
          } else if (p.load == Load::kIm2col2d) {
            LoadIm2col2d(to, map, cursor.full(), term.channel, corners[i], shift);
          } else {
            LoadIm2col3d(to, map, cursor.full(), term.channel, corners[i], shift);
          }
        }
      }
      cursor.Advance();
    }
  }
}

// Run by one thread. A term's weights are kPlanes matrices.
template <int kPlanes>
__device__ __forceinline__ void LoadWeights(const CUtensorMap* map, const WgmmaParams& p,
                                            const Share& share) {
  Cursor cursor(p.weight_stages);
  for (int tile = blockIdx.z; tile < p.tiles; tile += gridDim.z) {
#pragma unroll 1
    for (int term = share.first_step * p.terms_per_step; term < share.end_step * p.terms_per_step;
         term += p.terms_per_weight_stage) {
      cursor.Claim();
      LoadBox(cursor.address(), map, cursor.full(), 0, share.channels.first_row, term * kPlanes);
      cursor.Advance();
    }
    if (!p.weight_stages.refilled) return;  // They stay, for all tiles.
  }
}

// Queues one term's products over kParts x 32 bytes of a slab. Addresses are in 16-byte units.
template <int kParts, int kSubtiles, int kCount>
__device__ __forceinline__ void MultiplyHalf(float (&sums)[kSubtiles][kCount], const WgmmaParams& p,
                                             uint32_t input, uint32_t weights) {
  BeginProducts();
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
#pragma unroll
    for (int i = 0; i < kSubtiles; ++i) {
      GroupMultiply(sums[i], {input + i * (p.subtile_pitch >> 4) + 2 * part, p.input_layout},
                    {weights + 2 * part, p.weight_layout});
    }
  }
  CommitProducts();
}

// The same for FP32, as high * high + high * low + low * high in TF32, which has FP32's range.
// Tensor cores truncate as they add, so each term starts from zero, small terms first, and joins
// the sums by ordinary rounded additions.
template <int kParts, int kCount>
__device__ __forceinline__ void MultiplySplit(float (&sums)[1][kCount], const WgmmaParams& p,
                                              uint32_t input, uint32_t weights) {
  const int lane = threadIdx.x % 32;
  const uint32_t row = UnitsToAddress(input) +
                       (threadIdx.x / 32 % 4 * 2 + lane / 8 % 2) * p.group_pitch +
                       lane % 8 * p.row_bytes + lane / 16 * 16;
  uint32_t high[kParts][4];
  uint32_t low[kParts][4];
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    const uint32_t address = row + 32 * part;
    LoadMatrices(low[part], address ^ (address >> 3 & (p.row_bytes - 16)));
  }
#pragma unroll
  for (int i = 0; i < kParts * 4; ++i) {
    const float x = __uint_as_float(low[i / 4][i % 4]);
    high[i / 4][i % 4] = RoundToTf32(x);
    low[i / 4][i % 4] = __float_as_uint(x - __uint_as_float(high[i / 4][i % 4]));
    Pin(high[i / 4][i % 4]), Pin(low[i / 4][i % 4]);
  }
  const auto plane = [&](int index, int part) {
    return SharedMatrix{weights + index * (kCount * 2 * p.row_bytes >> 4) + 2 * part,
                        p.weight_layout};
  };
  float partial[kCount];
  BeginProducts();
  GroupMultiplyTf32<false>(partial, low[0], plane(0, 0));
#pragma unroll
  for (int part = 1; part < kParts; ++part) {
    GroupMultiplyTf32<true>(partial, low[part], plane(0, part));
  }
#pragma unroll
  for (int i = 0; i < 2 * kParts; ++i) {
    GroupMultiplyTf32<true>(partial, high[i % kParts], plane(1 - i / kParts, i % kParts));
  }
  CommitProducts();
  WaitForProducts<0>();
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    Pin(partial[i]);
    sums[0][i] += partial[i];
  }
}

template <WgmmaTile kTile>
class Computer {
 public:
  __device__ __forceinline__ Computer(const WgmmaParams& p, const Share& share, int warp)
      : p_(p), share_(share), warp_(warp), input_(p.input_stages), weights_(p.weight_stages) {}

  __device__ __forceinline__ void Run() {
    const int group = warp_ / 4;
    const int turn = p_.alternate ? group : 0;
    const int own_subtile = p_.alternate ? 0 : group * kTile.subtiles;
    const int walk = gridDim.z * (p_.alternate ? 2 : 1);
    const uint32_t chunks = OwnChunks();
    if (turn == 1) SkipTile();
    int turn_parity = turn ^ 1;

    for (int tile = blockIdx.z + turn * gridDim.z; tile < p_.tiles; tile += walk) {
      const int subtile = FirstSubtile(p_, tile) + own_subtile;
      Tile output(p_.epilogue, share_.channels, [&](int slice, int row) {
        return OutputPlace(p_, subtile + slice, warp_ % 4 * kChunkPixels + row);
      });
      Sums sums;
      output.Start(sums, blockIdx.x == 0);
      WaitForEarlierKernels();
      if constexpr (kTile.is_half) output.FetchResidual(chunks);

      // Taking turns keeps the tensor cores busy during an epilogue, and keeps a warpgroup from
      // waiting on a stage a whole lap early, when its parity would mislead.
      if (p_.alternate) WaitForPhase(BarrierAt(p_, kTurn + turn), turn_parity);
      turn_parity ^= 1;
      PinAll(sums);
      BeginProducts();
      QueueProducts(sums, own_subtile);
      if (p_.alternate) Signal(BarrierAt(p_, kTurn + (turn ^ 1)));
      WaitForProducts<0>();
      PinAll(sums);
      FreeHeldStages();

      if constexpr (kTile.CanSplit()) {
        if (gridDim.x > 1) AddOtherBlocks(sums[0], chunks);
      }
      auto* scatter = reinterpret_cast<float*>(shared + p_.scatter_offset + warp_ * kScatterBytes);
      output.template Finish<kTile.is_half>(sums, scatter, chunks);
      if (p_.alternate) SkipTile();
    }
  }

 private:
  static constexpr int kChunks = kTile.channels / kChunkChannels;
  using Tile = WarpTile<kTile.subtiles, kChunks>;
  using Sums = typename Tile::Sums;

  // Without this, ptxas waits for each product before it starts the next.
  static __device__ __forceinline__ void PinAll(Sums& sums) {
#pragma unroll
    for (auto& slice : sums) {
#pragma unroll
      for (float& sum : slice) Pin(sum);
    }
  }

  static __device__ __forceinline__ void Signal(uint32_t barrier) {
    if (threadIdx.x % 32 == 0) Arrive(barrier);
  }

  __device__ __forceinline__ void SkipTile() {
    const int steps = share_.end_step - share_.first_step;
    input_.Skip(steps);
    weights_.Skip(steps * p_.weight_stages_per_step);
  }

  __device__ __forceinline__ void FreeHeldStages() {
    if (held_weights_ != 0) Signal(held_weights_);
    if (held_input_ != 0) Signal(held_input_);
    held_weights_ = held_input_ = 0;
  }

  __device__ __forceinline__ void QueueProducts(Sums& sums, int own_subtile) {
    const uint32_t own_units = own_subtile * p_.subtile_pitch >> 4;
    const int whole_steps = min(p_.short_step, share_.end_step) - share_.first_step;
    const int short_steps = share_.end_step - share_.first_step - max(whole_steps, 0);
    input_.WaitUntilFull();
    // Any sooner, and several later kernels crowd onto the idle multiprocessors.
    ReleaseNextKernel();
    QueueSteps<4>(sums, own_units, whole_steps);
    if constexpr (kTile.IsLarge()) return;  // Their sums leave no registers for a choice.
    if (p_.short_bytes == 64) return QueueSteps<2>(sums, own_units, short_steps);
    QueueSteps<1>(sums, own_units, short_steps);
  }

  template <int kParts>
  __device__ __forceinline__ void QueueSteps(Sums& sums, uint32_t own_units, int steps) {
    if (!kTile.IsLarge() && steps <= 0) return;
    const int term_units = kTile.channels * (kTile.is_half ? 1 : 2) * p_.row_bytes >> 4;
#pragma unroll 1
    do {
      const uint32_t* shift = p_.term_shifts;
      uint32_t input = input_.units() + own_units;
      int stages = p_.weight_stages_per_step;
      input_.WaitUntilFull();
#pragma unroll 1
      do {
        uint32_t weights = weights_.units();
        int terms = p_.terms_per_weight_stage;
        weights_.WaitUntilFull();
#pragma unroll 1
        do {
          const uint32_t next = *shift++;
          if constexpr (kTile.is_half) {
            MultiplyHalf<kParts>(sums, p_, input, weights);
          } else {
            MultiplySplit<kParts>(sums, p_, input, weights);
          }
          input += next;
          weights += term_units;
        } while (--terms > 0);
        --stages;
        if (p_.input_stages.refilled | p_.weight_stages.refilled) HoldStages(stages == 0);
        weights_.Advance();
      } while (stages > 0);
      input_.Advance();
    } while (--steps > 0);
  }

  // Frees the stages of the products before the last, and notes those of the last.
  __device__ __forceinline__ void HoldStages(bool input_is_done) {
    if constexpr (kTile.is_half) {
      WaitForProducts<1>();
      FreeHeldStages();
    }
    if (p_.weight_stages.refilled) held_weights_ = weights_.free();
    if (input_is_done) held_input_ = input_.free();
    if constexpr (!kTile.is_half) FreeHeldStages();
  }

  // A split tile's chunks are dealt out to the cluster's blocks: remainder is the block that
  // finishes this one, and quotient its place in that block's inbox.
  __device__ __forceinline__ Divisor::Result Deal(int chunk) const {
    return p_.splits.Divide(chunk * 4 + warp_);
  }

  __device__ __forceinline__ uint32_t OwnChunks() const {
    if (!kTile.CanSplit() || gridDim.x == 1) return Tile::kAllChunks;
    uint32_t chunks = 0;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (Deal(chunk).remainder == blockIdx.x) chunks |= 1 << chunk;
    }
    return chunks;
  }

  // Adds in a fixed order, so results repeat exactly. A block that is owed partial sums waits for
  // them here, and so outlives every write to its memory.
  __device__ __forceinline__ void AddOtherBlocks(float (&sums)[kChunks * 16], uint32_t own) const {
    const int others = gridDim.x - 1;
    const int lane_offset = p_.inbox_offset + threadIdx.x % 32 * 16;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (own >> chunk & 1) continue;
      const auto [slot, owner] = Deal(chunk);
      const int sender = blockIdx.x - (blockIdx.x > owner ? 1 : 0);
      const uint32_t to = InBlock(
          SharedAddress(shared) + lane_offset + (slot * others + sender) * kPartialBytes, owner);
      const uint32_t barrier = InBlock(BarrierAt(p_, kInboxFull), owner);
#pragma unroll
      for (int i = 0; i < 4; ++i) SendToBlock(to + i * 512, sums + chunk * 16 + i * 4, barrier);
    }
    if (own != 0) WaitForPhase(BarrierAt(p_, kInboxFull), 0);
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (!(own >> chunk & 1)) continue;
      const char* from = shared + lane_offset + Deal(chunk).quotient * others * kPartialBytes;
#pragma unroll 1
      for (int sender = 0; sender < others; ++sender, from += kPartialBytes) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          float four[4];
          LoadFour(four, from + i * 512, false);
#pragma unroll
          for (int j = 0; j < 4; ++j) sums[chunk * 16 + i * 4 + j] += four[j];
        }
      }
    }
  }

  const WgmmaParams& p_;
  const Share& share_;
  int warp_;
  Cursor input_;
  Cursor weights_;
  uint32_t held_input_ = 0;  // Barriers to signal once the products in flight end.
  uint32_t held_weights_ = 0;
};

__device__ __forceinline__ void SetUpBarriers(const WgmmaParams& p, int tile_chunks) {
  const int index = threadIdx.x;
  if (index < kBarrierCount) {
    const int reading_warps = p.alternate ? 4 : 4 * p.warpgroups;
    const bool is_loaded = index == kInboxFull || (index < kTurn && index / kMaxStages % 2 == 0);
    InitBarrier(BarrierAt(p, index), is_loaded ? 1 : reading_warps);
    if (index == kInboxFull) {
      const int own_chunks = p.splits.Quotient(tile_chunks + gridDim.x - 1 - blockIdx.x);
      ArriveExpecting(BarrierAt(p, index), own_chunks * (gridDim.x - 1) * kPartialBytes);
    }
    PublishBarriers();
  }
  if (gridDim.x > 1) return SyncCluster();
  __syncthreads();
}

template <WgmmaTile kTile>
__device__ __forceinline__ void RunBlock(const WgmmaArguments& arguments) {
  const WgmmaParams& p = arguments.params;
  const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);  // Known to be uniform, this way.
  const Share share = {ChannelTileAt(blockIdx.y, p.tiles_per_section, kTile.channels, p.sections),
                       p.splits.Quotient(blockIdx.x * p.steps),
                       p.splits.Quotient((blockIdx.x + 1) * p.steps)};
  const int loader = warp - 4 * p.warpgroups;
  if (loader >= 0 && ElectOne())
    PrefetchTensorMap(loader == 0 ? &arguments.input : &arguments.weights);
  SetUpBarriers(p, 4 * kTile.channels / kChunkChannels);
  if (loader >= 0) {
    if constexpr (kTile.IsLarge()) ShrinkRegisters<40>();
    if (loader == 0) {
      if (ElectOne()) LoadInput<2 * kTile.subtiles>(&arguments.input, p, share);
    } else if (loader == 1) {
      if (ElectOne()) LoadWeights<kTile.is_half ? 1 : 2>(&arguments.weights, p, share);
    }
  } else {
    if constexpr (kTile.IsLarge()) GrowRegisters<232>();
    Computer<kTile>(p, share, warp).Run();
  }
}

#endif  // __CUDA_ARCH_FEAT_SM90_ALL

template <int kIndex>
__global__ void __launch_bounds__(kWgmmaTiles[kIndex].Threads(2),
                                  kWgmmaTiles[kIndex].IsSmall() ? 2 : 1)
    WgmmaConv(const __grid_constant__ WgmmaArguments arguments) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  RunBlock<kWgmmaTiles[kIndex]>(arguments);
#else
  __trap();
#endif
}

}  // namespace

WgmmaKernel WgmmaKernelFor(int tile_index) {
  return KernelInRow<std::size(kWgmmaTiles)>(
      tile_index, [](auto row) { return &WgmmaConv<decltype(row)::value>; });
}

}  // namespace convlane::cuda::conv
