// The Hopper kernel's computing warpgroups.
#pragma once

#include <utility>

#include "kernels/cuda/conv/epilogue.cuh"
#include "kernels/cuda/conv/wgmma/block.cuh"
#include "kernels/cuda/conv/wgmma/multiply.cuh"
#include "kernels/cuda/conv/wgmma/row_moments.cuh"

namespace convlane::cuda::conv {

__device__ __forceinline__ Place OutputPlace(const WgmmaParams& p, int subtile, int row) {
  if (p.load != Load::kHalo) return PlaceOf(subtile * kSubtilePixels + row, p.geometry);
  const int4 patch = PatchAt(p, subtile);
  const int x = patch.x + row % kPatchSide;
  const int y = patch.y + row / kPatchSide;
  const int width = p.geometry.axes[0].out.value();
  const bool inside = subtile < p.subtiles && x < width && y < p.geometry.axes[1].out.value();
  return {patch.w, inside ? y * width + x : -1};
}

template <WgmmaTile kTile, Ending kEnding, Extra kExtra>
class Computer {
 public:
  __device__ __forceinline__ Computer(const WgmmaArguments& arguments, const Share& share, int warp)
      : p_(arguments.params),
        tail_(arguments.tail),
        normalizing_(arguments.normalizing),
        share_(share),
        warp_(warp),
        input_(p_.input_stages, share.memory),
        weights_(p_.weight_stages, share.memory) {}

  __device__ __forceinline__ void Run() {
    const int group = warp_ / 4;
    const int turn = p_.alternate ? group : 0;
    const int own_subtile = p_.alternate ? 0 : group * kTile.subtiles;
    const int walk = gridDim.z * (p_.alternate ? 2 : 1);
    const uint32_t chunks = OwnChunks();
    if (turn == 1) SkipTile();
    int turn_parity = turn ^ 1;
    const auto* bias = reinterpret_cast<const float*>(wgmma_shared + kBiasOffset);
    const float unscale = kNormalizes ? p_.epilogue.bias[BiasOfRow(p_.sections.Rows())] : 1;

#pragma unroll 1
    for (int tile = blockIdx.z + turn * gridDim.z; tile < p_.tiles; tile += walk) {
      const int subtile = FirstSubtile(p_, tile) + own_subtile;
      Tile output(p_.epilogue, share_.channels, [&](int slice, int half) {
        return OutputPlace(p_, subtile + slice, warp_ % 4 * kChunkPixels + RowOf(half));
      });
      Sums sums = {};
      WaitForPhase(share_.memory.Barrier(kBiasFull), 0);
      if constexpr (!kNormalizes) Tile::Start(sums, bias);
      // Released any sooner, several later kernels crowd onto the idle multiprocessors.
      AwaitInputs();
      output.template FetchResidual<kEnding>(chunks);

      // Taking turns keeps the tensor cores busy during an epilogue, and keeps a warpgroup from
      // waiting on a stage a whole lap early, when its parity would mislead.
      if (p_.alternate) WaitForPhase(share_.memory.Barrier(kTurn + turn), turn_parity);
      turn_parity ^= 1;
      PinAll(sums);
      BeginProducts();
      Multiply(sums, own_subtile * p_.subtile_units);
      PinAll(sums);

      if constexpr (kNormalizes) {
        moments_.Apply(sums, bias, unscale, normalizing_);
        moments_ = {};
      }
      if constexpr (kSplits) {
        if (gridDim.x > 1) AddOtherBlocks(sums[0], chunks);
      }
      if constexpr (kExtra == Extra::kTail) {
        FinishWithTail(output, sums);
      } else {
        output.template Finish<kEnding, kTile.dtype>(sums, Scatter(), chunks);
      }
      if (p_.alternate) SkipTile();
    }
  }

 private:
  static constexpr int kChunks = kTile.channels / kChunkChannels;
  static constexpr bool kSplits = kTile.CanSplit() && kExtra == Extra::kNone;
  static constexpr bool kNormalizes = kExtra == Extra::kNormalize;
  using Tile = WarpTile<kTile.subtiles, kChunks>;
  using Sums = typename Tile::Sums;

  static __device__ __forceinline__ void Signal(uint32_t barrier) {
    if (threadIdx.x % 32 == 0) Arrive(barrier);
  }

  __device__ __forceinline__ float* Scatter() const {
    return reinterpret_cast<float*>(wgmma_shared + p_.scatter_offset + warp_ * kScatterBytes);
  }

  __device__ __forceinline__ void FinishWithTail(const Tile& first, Sums& first_sums) const {
    uint32_t operands[kChunks * 2][4];
    first.template FinishInto<kEnding>(operands, first_sums, tail_.keeps_input);
    PinAll(operands);
    using TailTile = WarpTile<1, kTile.TailChannels() / kChunkChannels>;
    const auto* bias = reinterpret_cast<const float*>(wgmma_shared + TailOffset(kTile));
    const uint32_t weights =
        share_.memory.FirstUnit() + (TailOffset(kTile) + tail_.weights_offset) / 16;
#pragma unroll 1
    for (int row = 0; row < tail_.rows; row += kTile.TailChannels()) {
      typename TailTile::Sums sums;
      TailTile::Start(sums, bias + BiasOfRow(row));
      PinAll(sums);
      BeginProducts();
#pragma unroll
      for (int part = 0; part < kChunks * 2; ++part) {
        GroupMultiplyHeld(sums[0], operands[part],
                          Unswizzled(weights + row + 2 * part * tail_.rows, tail_.rows));
      }
      CommitProducts();
      WaitForProducts<0>();
      PinAll(sums);
      const TailTile output(tail_.epilogue, {.first_out = row, .end_out = tail_.channels},
                            [&](int, int half) { return first.PlaceOfHalf(half); });
      output.FinishWithoutResidual(sums, Scatter());
    }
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

  // Picks the loop that is unrolled for this problem's stages.
  __device__ __forceinline__ void Multiply(Sums& sums, uint32_t own_units) {
    [&]<int... kIndex>(std::integer_sequence<int, kIndex...>) {
      const auto multiply_if = [&]<int kBurstIndex>() {
        constexpr Burst kBurst = kBursts[kBurstIndex];
        if constexpr (kTile.Has(kBurst) && (!kNormalizes || kBurst.CanNormalize())) {
          if (kBurstIndex == 0 || p_.burst == kBurstIndex) {
            MultiplyInBursts<kBurst>(sums, own_units);
            return true;
          }
        }
        return false;
      };
      static_cast<void>((multiply_if.template operator()<sizeof...(kIndex) - 1 - kIndex>() || ...));
    }(std::make_integer_sequence<int, kBurstCount>());
  }

  template <Burst kBurst>
  __device__ __forceinline__ void MultiplyInBursts(Sums& sums, uint32_t own_units) {
    int steps = share_.end_step - share_.first_step;
    const bool refilled = p_.input_stages.refilled | p_.weight_stages.refilled;
    int stage = 0;  // Of the weights, within a step.
    int column = 0;
    uint32_t shift = 0;
#pragma unroll 1
    do {
      const uint32_t input = input_.units() + own_units + shift;
      const uint32_t weights = weights_.units();
      const bool ends_step = ++stage == p_.weight_stages_per_step;
      stage = ends_step ? 0 : stage;
      const bool ends_row = ++column == p_.bursts_per_row;
      column = ends_row ? 0 : column;
      shift = ends_step ? 0 : shift + (ends_row ? p_.row_end_units : p_.burst_units);
      weights_.WaitUntilFull();
      input_.WaitUntilFull();
      if constexpr (kTile.dtype == DType::kFloat16) {
        const auto measure = [&]([[maybe_unused]] int term) {
          if constexpr (kNormalizes) {
            moments_.template Add<kBurst.row_bytes>(input - share_.memory.FirstUnit() +
                                                    term * p_.term_units);
          }
        };
        MultiplyHalf<kBurst.terms, kBurst.row_bytes / 32>(sums, p_, input, weights, measure);
        if (refilled) WaitForProducts<1>(), FreeHeldStages();
        measure(kBurst.terms - 1);
      } else {
#pragma unroll 1
        for (int term = 0; term < kBurst.terms; ++term) {
          MultiplySplit<kBurst.row_bytes / 32>(
              sums, p_, share_.memory.AddressOf(input + term * p_.term_units),
              weights + term * kTile.channels * kBurst.row_bytes / 8);
        }
      }
      // A stage is freed once the products after its own have started, and its own have ended.
      held_weights_ = p_.weight_stages.refilled ? weights_.free() : 0;
      held_input_ = ends_step && refilled ? input_.free() : 0;
      if constexpr (kTile.dtype == DType::kFloat32) FreeHeldStages();
      weights_.Advance();
      if (ends_step) input_.Advance(), --steps;
    } while (steps > 0);
    if (p_.alternate) Signal(share_.memory.Barrier(kTurn + (warp_ / 4 ^ 1)));
    WaitForProducts<0>();
    FreeHeldStages();
  }

  // A split tile's chunks are dealt out to the cluster's blocks: remainder is the block that
  // finishes this one, and quotient its place in that block's inbox.
  __device__ __forceinline__ Divisor::Result Deal(int chunk) const {
    return p_.splits.Divide(warp_ * kChunks + chunk);
  }

  __device__ __forceinline__ uint32_t OwnChunks() const {
    if (!kSplits || gridDim.x == 1) return Tile::kAllChunks;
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
          share_.memory.address + lane_offset + (slot * others + sender) * kPartialBytes, owner);
      const uint32_t barrier = InBlock(share_.memory.Barrier(kInboxFull), owner);
#pragma unroll
      for (int i = 0; i < 4; ++i) SendToBlock(to + i * 512, sums + chunk * 16 + i * 4, barrier);
    }
    if (own != 0) WaitForPhase(share_.memory.Barrier(kInboxFull), 0);
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      if (!(own >> chunk & 1)) continue;
      const char* from = wgmma_shared + lane_offset + Deal(chunk).quotient * others * kPartialBytes;
#pragma unroll 1
      for (int sender = 0; sender < others; ++sender, from += kPartialBytes) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          float four[4];
          LoadFour(four, from + i * 512, DType::kFloat32);
#pragma unroll
          for (int j = 0; j < 4; ++j) sums[chunk * 16 + i * 4 + j] += four[j];
        }
      }
    }
  }

  const WgmmaParams& p_;
  const Tail& tail_;
  const Normalizing& normalizing_;
  const Share& share_;
  int warp_;
  InputCursor input_;
  WeightCursor weights_;
  RowMoments<kTile.subtiles> moments_;
  uint32_t held_input_ = 0;  // Barriers to signal once the products in flight end.
  uint32_t held_weights_ = 0;
};

}  // namespace convlane::cuda::conv
