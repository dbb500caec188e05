// Attention on wgmma and TMA: FP16 with FP32 sums. sm_90a.
// Block:  one warpgroup loads, and up to three compute on 64 queries each. It walks over items, or
//         splits the keys of a single item among its warpgroups and joins their sums.
// Path:   Q, K, V -TMA-> shared -> wgmma -> online softmax in registers -> wgmma -> result.
// Order:  tiles of keys go last to first, so that only the first can be ragged. A tile's softmax
//         runs while the tensor cores multiply the weights of the tile before it.
// Limits: three batch axes.
#include "kernels/cuda/attention/wgmma_kernel.h"
#include "kernels/cuda/common/kernel_table.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "kernels/cuda/attention/softmax.cuh"
#include "kernels/cuda/ptx/basic.cuh"
#include "kernels/cuda/ptx/hopper.cuh"
#include "kernels/cuda/ptx/swizzle.h"
#endif

namespace convlane::cuda::attention {
namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

extern __shared__ __align__(1024) char wgmma_shared[];

// A position in a queue of buffers. Queues 0 to 2 are the key groups' rings.
class Ring {
 public:
  static constexpr int kOfQueries = kMaxWarpgroups;

  __device__ __forceinline__ Ring(uint32_t shared, int index, int offset, int slots, int bytes)
      : barriers_(shared + index * 2 * kMaxRingSlots * 8),
        first_(shared + offset),
        slots_(slots),
        bytes_(bytes) {}

  __device__ __forceinline__ void SetUp(int reading_warps) const {
    if (threadIdx.x % 32 < slots_) {
      InitBarrier(barriers_ + threadIdx.x % 32 * 8, 1);
      InitBarrier(barriers_ + (kMaxRingSlots + threadIdx.x % 32) * 8, reading_warps);
      PublishBarriers();
    }
  }

  struct Buffer {
    uint32_t address;
    uint32_t full;  // A barrier. That for being free lies kMaxRingSlots after it.

    __device__ __forceinline__ uint32_t free() const { return full + kMaxRingSlots * 8; }
    __device__ __forceinline__ void Release() const {
      if (threadIdx.x % 32 == 0) Arrive(free());
    }
  };

  // Waits until the next buffer is free, and announces the bytes that will fill it.
  __device__ __forceinline__ Buffer Claim() {
    const Buffer buffer = Current();
    WaitForPhase(buffer.free(), parity_ ^ 1);
    ArriveExpecting(buffer.full, bytes_);
    Advance();
    return buffer;
  }

  // Waits until the next buffer is full.
  __device__ __forceinline__ Buffer Take() {
    const Buffer buffer = Current();
    WaitForPhase(buffer.full, parity_);
    Advance();
    return buffer;
  }

 private:
  __device__ __forceinline__ Buffer Current() const {
    return {first_ + index_ * bytes_, barriers_ + index_ * 8};
  }
  __device__ __forceinline__ void Advance() {
    if (++index_ == slots_) index_ = 0, parity_ ^= 1;
  }

  uint32_t barriers_;
  uint32_t first_;
  int slots_;
  int bytes_;
  int index_ = 0;
  int parity_ = 0;
};

template <WgmmaTile kTile>
class Block {
 public:
  __device__ __forceinline__ explicit Block(const WgmmaArguments& arguments)
      : arguments_(arguments),
        p_(arguments.params),
        schedule_(arguments.schedule),
        shared_(__shfl_sync(~0U, SharedAddress(wgmma_shared), 0)) {}

  __device__ __forceinline__ void Run() const {
    const int warp = __shfl_sync(~0U, threadIdx.x / 32, 0);  // Known to be uniform, this way.
    if (warp < kResult && ElectOne()) PrefetchTensorMap(&arguments_.maps[warp]);
    if (warp == Ring::kOfQueries) QueryRing().SetUp(4 * schedule_.Warpgroups());
    if (warp < schedule_.key_groups) KeyRing(warp).SetUp(4 * schedule_.query_groups);
    __syncthreads();
    AwaitInputs();
    if (warp < 4) {
      ShrinkRegisters<32>();
      if (warp == Ring::kOfQueries) {
        if (ElectOne()) LoadQueries();
      } else if (warp < schedule_.key_groups) {
        if (ElectOne()) LoadKeysAndValues(warp);
      }
    } else {
      GrowRegisters<160>();
      Compute(warp / 4 - 1);
    }
  }

 private:
  static constexpr int kSlabColumns = kTile.SlabColumns();
  static constexpr int kSlabs = kTile.head / kSlabColumns;
  static constexpr int kRowBytes = kSlabColumns * 2;
  static constexpr int kScores = kTile.keys / 2;
  using Softmax = OnlineSoftmax</*kExact=*/kTile.biased>;
  using Sums = float[kSlabs][kSlabColumns / 2];
  using Weights = uint32_t[kScores / 8][4];

  __device__ __forceinline__ Ring QueryRing() const {
    return {shared_, Ring::kOfQueries, kBarrierBytes, schedule_.query_slots,
            schedule_.query_groups * kTile.QueryBytes()};
  }
  __device__ __forceinline__ int RingOffset(int key_group) const {
    return schedule_.RingsOffset(kTile) + key_group * schedule_.ring_slots * kTile.SlotBytes();
  }
  __device__ __forceinline__ Ring KeyRing(int key_group) const {
    return {shared_, key_group, RingOffset(key_group), schedule_.ring_slots, kTile.SlotBytes()};
  }
  __device__ __forceinline__ int FirstKey(int key_group) const {
    return (schedule_.key_tiles - 1 - key_group) * kTile.keys;
  }
  __device__ __forceinline__ int KeyStep() const { return schedule_.key_groups * kTile.keys; }

  __device__ __forceinline__ int3 BatchPosition(int head) const {
    const auto [rest, x] = arguments_.batch_axes[0].Divide(head);
    const auto [z, y] = arguments_.batch_axes[1].Divide(rest);
    return {x, y, z};
  }

  template <int kRows>
  __device__ __forceinline__ void Load(uint32_t to, Slot slot, uint32_t barrier, int first_row,
                                       int3 batch) const {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) {
      LoadBox(to + slab * kRows * kRowBytes, &arguments_.maps[slot], barrier, slab * kSlabColumns,
              first_row, batch);
    }
  }

  __device__ __forceinline__ void LoadQueries() const {
    Ring ring = QueryRing();
#pragma unroll 1
    for (int item = blockIdx.x; item < schedule_.items; item += gridDim.x) {
      const auto [head, part] = p_.items_per_head.Divide(item);
      const Ring::Buffer buffer = ring.Claim();
#pragma unroll 1
      for (int group = 0; group < schedule_.query_groups; ++group) {
        Load<kTileQueries>(buffer.address + group * kTile.QueryBytes(), kQueries, buffer.full,
                           (part * schedule_.query_groups + group) * kTileQueries,
                           BatchPosition(head));
      }
    }
  }

  // In the order of their use: each tile of values follows the next tile's keys.
  __device__ __forceinline__ void LoadKeysAndValues(int key_group) const {
    Ring ring = KeyRing(key_group);
#pragma unroll 1
    for (int item = blockIdx.x; item < schedule_.items; item += gridDim.x) {
      const int3 batch = BatchPosition(p_.items_per_head.Quotient(item));
      const auto load = [&](Slot slot, int first_key) {
        const Ring::Buffer buffer = ring.Claim();
        Load<kTile.keys>(buffer.address, slot, buffer.full, first_key, batch);
      };
      load(kKeys, FirstKey(key_group));
#pragma unroll 1
      for (int key = FirstKey(key_group); key >= 0; key -= KeyStep()) {
        if (key >= KeyStep()) load(kKeys, key - KeyStep());
        load(kValues, key);
      }
    }
  }

  static __device__ __forceinline__ SharedMatrix MatrixAt(uint32_t address, int bytes) {
    return {(address & 0x3FFFF) / 16 + bytes / 16, DescriptorLayout(kRowBytes, 8 * kRowBytes)};
  }

  static __device__ __forceinline__ void QueueScores(float (&scores)[1][kScores], uint32_t queries,
                                                     uint32_t keys) {
    constexpr int kParts = kRowBytes / 32;
    BeginProducts();
    GroupMultiply</*kAdd=*/false>(scores[0], MatrixAt(queries, 0), MatrixAt(keys, 0));
#pragma unroll
    for (int i = 1; i < kSlabs * kParts; ++i) {
      const auto offset = [&](int rows) { return i / kParts * rows * kRowBytes + i % kParts * 32; };
      GroupMultiply(scores[0], MatrixAt(queries, offset(kTileQueries)),
                    MatrixAt(keys, offset(kTile.keys)));
    }
    CommitProducts();
  }

  static __device__ __forceinline__ void QueueSums(Sums& sums, Weights& weights, uint32_t values) {
    PinAll(sums);
    PinAll(weights);
    BeginProducts();
#pragma unroll
    for (int part = 0; part < kScores / 8; ++part) {
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        GroupMultiplyHeld</*kTransposed=*/true>(
            sums[slab], weights[part],
            MatrixAt(values, (slab * kTile.keys + part * 16) * kRowBytes));
      }
    }
    CommitProducts();
  }

  __device__ __forceinline__ void Compute(int group) const {
    const int key_group = schedule_.key_groups > 1 ? group : 0;
    const int query_group = group - key_group;
    Ring query_ring = QueryRing();
    Ring ring = KeyRing(key_group);
#pragma unroll 1
    for (int item = blockIdx.x; item < schedule_.items; item += gridDim.x) {
      const auto [head_index, part] = p_.items_per_head.Divide(item);
      const int first_query = (part * schedule_.query_groups + query_group) * kTileQueries;
      const Ring::Buffer query_buffer = query_ring.Take();
      if (first_query >= p_.queries) {
        query_buffer.Release();
#pragma unroll 1
        for (int i = 0; i < 2 * schedule_.key_tiles; ++i) ring.Take().Release();
        continue;
      }
      const HeadOffsets head = p_.heads.At(head_index);
      Softmax softmax(kTile.biased ? kLog2E : p_.scale * kLog2E);
      Sums sums = {};
      Attend(sums, softmax, ring, query_buffer.address + query_group * kTile.QueryBytes(), head,
             first_query, FirstKey(key_group));
      query_buffer.Release();
      if (schedule_.key_groups > 1) JoinKeyGroups(sums, softmax, key_group);
      if (key_group > 0) return;
      const float2 normalisers = softmax.Normalisers();
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) {
        StoreResult<__half>(sums[slab], normalisers, p_, head[kResult], first_query,
                            slab * kSlabColumns);
      }
    }
  }

  __device__ __forceinline__ void Attend(Sums& sums, Softmax& softmax, Ring& ring, uint32_t queries,
                                         const HeadOffsets& head, int first_query,
                                         int first_key) const {
    float scores[1][kScores];
    Weights weights;
    std::conditional_t<kTile.biased, TileBias<kScores>, NoBias> bias(p_, head, first_query);
    // Waits for the scores, which were queued before `kPending` other groups of products.
    const auto await_scores = [&]<int kPending>(const Ring::Buffer& keys, int key) {
      bias.Load(key);
      WaitForProducts<kPending>();
      PinAll(scores);
      keys.Release();
      if constexpr (kTile.biased) {
#pragma unroll
        for (int i = 0; i < kScores; ++i) scores[0][i] = scores[0][i] * p_.scale + bias[i];
      }
    };
    const auto await_sums = [&](const Ring::Buffer& values) {
      WaitForProducts<0>();
      PinAll(sums);
      values.Release();
    };

    const Ring::Buffer first_keys = ring.Take();
    QueueScores(scores, queries, first_keys.address);
    await_scores.template operator()<0>(first_keys, first_key);
    if (p_.keys - first_key < kTile.keys) HideKeysFrom(p_.keys - first_key, scores[0]);
    softmax.Weigh(scores[0]);
    PackWeights(weights, scores[0]);
    Ring::Buffer next = ring.Take();  // Keys, or the last values.
#pragma unroll 1
    for (int key = first_key - KeyStep(); key >= 0; key -= KeyStep()) {
      const Ring::Buffer keys = next;
      const Ring::Buffer values = ring.Take();
      QueueScores(scores, queries, keys.address);
      QueueSums(sums, weights, values.address);
      await_scores.template operator()<1>(keys, key);
      softmax.Weigh(scores[0]);
      PinAll(scores);
      // This wait is a loop, which keeps ptxas from moving the next one above the softmax.
      next = ring.Take();
      await_sums(values);
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) softmax.Rescale(sums[slab]);
      PackWeights(weights, scores[0]);
    }
    QueueSums(sums, weights, next.address);
    await_sums(next);
  }

  // Through each group's own ring, which is done with: such a block has one item.
  __device__ __forceinline__ void JoinKeyGroups(Sums& sums, Softmax& softmax, int key_group) const {
    constexpr int kFours = kSlabColumns / 8;
    const auto outbox = [&](int group) {
      return reinterpret_cast<float4*>(wgmma_shared + RingOffset(group)) +
             threadIdx.x % kTileThreads;
    };
    const int threads = schedule_.key_groups * kTileThreads;
    if (key_group > 0) {
      SyncThreadsAt(1 + key_group, kTileThreads);  // The group's other warps have read the ring.
      float4* to = outbox(key_group);
      to[0] = softmax.State();
#pragma unroll
      for (int i = 0; i < kSlabs * kFours; ++i) {
        const float* four = &sums[i / kFours][i % kFours * 4];
        to[(1 + i) * kTileThreads] = {four[0], four[1], four[2], four[3]};
      }
    }
    SyncThreadsAt(1, threads);
    if (key_group > 0) return;
#pragma unroll 1
    for (int group = 1; group < schedule_.key_groups; ++group) {
      const float4* from = outbox(group);
      const float2 factors = softmax.Join(from[0]);
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) softmax.Rescale(sums[slab]);
#pragma unroll
      for (int i = 0; i < kSlabs * kFours; ++i) {
        float* four = &sums[i / kFours][i % kFours * 4];
        const float4 other = from[(1 + i) * kTileThreads];
        four[0] += other.x * factors.x, four[1] += other.y * factors.x;
        four[2] += other.z * factors.y, four[3] += other.w * factors.y;
      }
    }
  }

  const WgmmaArguments& arguments_;
  const Params& p_;
  const WgmmaSchedule& schedule_;
  uint32_t shared_;
};

#endif

template <int kIndex>
__global__ void __launch_bounds__((kMaxWarpgroups + 1) * kTileThreads, 1)
    WgmmaAttention(const __grid_constant__ WgmmaArguments arguments) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  Block<kWgmmaTiles[kIndex]>(arguments).Run();
#else
  __trap();
#endif
}

}  // namespace

auto WgmmaKernelFor(int tile_index) -> void (*)(WgmmaArguments) {
  return KernelInRow<std::size(kWgmmaTiles)>(
      tile_index, [](auto tile) { return &WgmmaAttention<decltype(tile)::value>; });
}

}  // namespace convlane::cuda::attention
