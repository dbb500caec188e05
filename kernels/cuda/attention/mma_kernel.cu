// Attention on mma.sync: FP16 with FP32 sums, or FP32. sm_75 and up.
// Block:  four warps take 64 queries of one head through all its keys.
// Path:   Q, K, V -> shared -ldmatrix-> products -> online softmax in registers -> result.
//         A tile of V arrives during the first product, and the next of K during the second.
#include "kernels/cuda/attention/mma_kernel.h"
#include "kernels/cuda/attention/softmax.cuh"
#include "kernels/cuda/common/kernel_table.cuh"
#include "kernels/cuda/ptx/basic.cuh"

namespace convlane::cuda::attention {
namespace {

extern __shared__ __align__(16) char mma_shared[];

__device__ __forceinline__ int Lane() { return threadIdx.x % 32; }

// Rows from `first` on, with zeros for what lies beyond the matrix.
template <MmaTile kTile, int kRows>
__device__ __forceinline__ void LoadTile(char* to, const Matrices& from, int64_t head_offset,
                                         int first, int rows) {
  constexpr int kBytes = kTile.ElementBytes();
  constexpr int kPacks = kTile.head * kBytes / kPackBytes;
  const char* matrix = static_cast<const char*>(from.data) + head_offset * kBytes;
#pragma unroll
  for (int round = 0; round < kRows * kPacks / kTileThreads; ++round) {
    const int row = (round * kTileThreads + threadIdx.x) / kPacks;
    const int byte = (round * kTileThreads + threadIdx.x) % kPacks * kPackBytes;
    const bool inside = first + row < rows && byte < from.columns * kBytes;
    const char* source =
        inside ? matrix + int64_t{first + row} * from.row_stride * kBytes + byte : matrix;
    char* target = to + row * kTile.RowBytes() + byte;
#if __CUDA_ARCH__ >= 800
    CopyAsync(SharedAddress(target), source, inside ? kPackBytes : 0);
#else
    *reinterpret_cast<uint4*>(target) = inside ? *reinterpret_cast<const uint4*>(source) : uint4{};
#endif
  }
}

// Also keeps the loads that follow from overwriting a tile that a warp still reads.
__device__ __forceinline__ void AwaitTiles() {
#if __CUDA_ARCH__ >= 800
  CommitCopies();
  WaitForCopies<0>();
#endif
  __syncthreads();
}

// sum += a * b for floats, small terms first.
[[maybe_unused]] __device__ __forceinline__ void MultiplySplit(float (&sum)[4],
                                                               const uint32_t (&a_high)[4],
                                                               const uint32_t (&a_low)[4],
                                                               const uint32_t* b_high,
                                                               const uint32_t* b_low) {
  // Tensor cores truncate as they add, so the products start from zero.
  float partial[4] = {};
  WarpMultiplyTf32(partial, a_low, b_high[0], b_high[1]);
  WarpMultiplyTf32(partial, a_high, b_low[0], b_low[1]);
  WarpMultiplyTf32(partial, a_high, b_high[0], b_high[1]);
#pragma unroll
  for (int i = 0; i < 4; ++i) sum[i] += partial[i];
}

template <int kCount>
__device__ __forceinline__ auto FourFrom(float (&values)[kCount], int first) -> float (&)[4] {
  return reinterpret_cast<float (&)[4]>(values[first]);
}

template <MmaTile kTile, int kCount>
__device__ __forceinline__ void Score(float (&scores)[kCount], const char* queries,
                                      const char* keys) {
  constexpr int kPitch = kTile.RowBytes();
  if constexpr (kTile.products == Products::kFloat) {
#pragma unroll 2
    for (int byte = 0; byte < kTile.head * 4; byte += kPackBytes) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const auto q = *reinterpret_cast<const float4*>(queries + RowOf(HalfOf(i)) * kPitch + byte);
        const auto k = *reinterpret_cast<const float4*>(keys + ColumnOf(i) * kPitch + byte);
        scores[i] += q.x * k.x + q.y * k.y + q.z * k.z + q.w * k.w;
      }
    }
  } else {
    const uint32_t query_rows =
        SharedAddress(queries) + (threadIdx.x / 32 * 16 + Lane() % 16) * kPitch + Lane() / 16 * 16;
    const uint32_t key_rows =
        SharedAddress(keys) + (Lane() / 16 * 8 + Lane() % 8) * kPitch + Lane() / 8 % 2 * 16;
#pragma unroll
    for (int byte = 0; byte < kTile.head * kTile.ElementBytes(); byte += 32) {
      uint32_t q[4];
      uint32_t q_high[4];
      LoadMatrices(q, query_rows + byte);
      if constexpr (kTile.products == Products::kSplitTf32) SplitOffTf32(q_high, q);
#pragma unroll
      for (int i = 0; i < kCount; i += 8) {
        uint32_t k[4];
        LoadMatrices(k, key_rows + 2 * i * kPitch + byte);
        if constexpr (kTile.products == Products::kHalf) {
          WarpMultiply(scores + i, q, k[0], k[1]);
          WarpMultiply(scores + i + 4, q, k[2], k[3]);
        } else {
          uint32_t k_high[4];
          SplitOffTf32(k_high, k);
          MultiplySplit(FourFrom(scores, i), q_high, q, k_high, k);
          MultiplySplit(FourFrom(scores, i + 4), q_high, q, k_high + 2, k + 2);
        }
      }
    }
  }
}

template <MmaTile kTile, int kSums, int kCount>
__device__ __forceinline__ void AddWeighted(float (&sums)[kSums], const float (&weights)[kCount],
                                            const char* values) {
  constexpr int kPitch = kTile.RowBytes();
  if constexpr (kTile.products == Products::kHalf) {
    uint32_t packed[kCount / 8][4];
    PackWeights(packed, weights);
    const uint32_t rows = SharedAddress(values) + Lane() % 16 * kPitch + Lane() / 16 * 16;
#pragma unroll
    for (int part = 0; part < kCount / 8; ++part) {
#pragma unroll
      for (int i = 0; i < kSums; i += 8) {
        uint32_t v[4];
        LoadMatricesTransposed(v, rows + part * 16 * kPitch + i * 4);
        WarpMultiply(sums + i, packed[part], v[0], v[1]);
        WarpMultiply(sums + i + 4, packed[part], v[2], v[3]);
      }
    }
  } else if constexpr (kTile.products == Products::kSplitTf32) {
    // The product wants terms t and t + 4 from a thread that has keys 2t and 2t + 1. Any order
    // will do, so the values are read in that of the weights.
#pragma unroll
    for (int part = 0; part < kCount; part += 4) {
      const auto bits = [&](int i) { return __float_as_uint(weights[part + i]); };
      uint32_t w[4] = {bits(0), bits(2), bits(1), bits(3)};
      uint32_t w_high[4];
      SplitOffTf32(w_high, w);
      const auto* even = reinterpret_cast<const uint32_t*>(values + ColumnOf(part) * kPitch);
      const uint32_t* odd = even + kPitch / 4;
#pragma unroll
      for (int i = 0; i < kSums; i += 8) {
        const int column = 2 * i + Lane() / 4;
        uint32_t v[4] = {even[column], odd[column], even[column + 8], odd[column + 8]};
        uint32_t v_high[4];
        SplitOffTf32(v_high, v);
        MultiplySplit(FourFrom(sums, i), w_high, w, v_high, v);
        MultiplySplit(FourFrom(sums, i + 4), w_high, w, v_high + 2, v + 2);
      }
    }
  } else {
#pragma unroll 1
    for (int owner = 0; owner < 4; ++owner) {
#pragma unroll
      for (int key = 0; key < kCount / 2; ++key) {
        const int first = key / 2 * 4 + key % 2;
        const float weight[] = {__shfl_sync(~0U, weights[first], owner, 4),
                                __shfl_sync(~0U, weights[first + 2], owner, 4)};
        const auto* row =
            reinterpret_cast<const float*>(values + (key / 2 * 8 + key % 2 + 2 * owner) * kPitch);
#pragma unroll
        for (int i = 0; i < kSums; ++i) sums[i] += weight[HalfOf(i)] * row[ColumnOf(i)];
      }
    }
  }
}

template <MmaTile kTile>
__device__ __forceinline__ void Attend(const Params& p) {
  constexpr int kTileKeys = kTile.Keys();
  char* const queries = mma_shared;
  char* const keys = queries + kTileQueries * kTile.RowBytes();
  char* const values = keys + kTileKeys * kTile.RowBytes();
  const auto [head_index, item] = p.items_per_head.Divide(blockIdx.x);
  const HeadOffsets head = p.heads.At(head_index);
  const int first_query = item * kTileQueries;
  const auto load = [&](char* to, Slot slot, int first_key) {
    LoadTile<kTile, kTileKeys>(to, p.matrices[slot], head[slot], first_key, p.keys);
  };

  AwaitInputs();
  LoadTile<kTile, kTileQueries>(queries, p.matrices[kQueries], head[kQueries], first_query,
                                p.queries);
  load(keys, kKeys, 0);
  OnlineSoftmax</*kExact=*/true> softmax(p.biases > 0 ? kLog2E : p.scale * kLog2E);
  float sums[kTile.head / 2] = {};
#pragma unroll 1
  for (int first_key = 0; first_key < p.keys; first_key += kTileKeys) {
    AwaitTiles();
    load(values, kValues, first_key);
    float scores[kTileKeys / 2] = {};
    Score<kTile>(scores, queries, keys);
    if (p.biases > 0) {
      float bias[kTileKeys / 2];
      LoadBias(bias, p, head, first_query, first_key);
#pragma unroll
      for (int i = 0; i < kTileKeys / 2; ++i) scores[i] = scores[i] * p.scale + bias[i];
    }
    const int keys_left = p.keys - first_key;
    if (keys_left < kTileKeys) HideKeysFrom(keys_left, scores);
    softmax.Weigh(scores);
    softmax.Rescale(sums);
    AwaitTiles();
    if (keys_left > kTileKeys) load(keys, kKeys, first_key + kTileKeys);
    AddWeighted<kTile>(sums, scores, values);
  }
  using Element = std::conditional_t<kTile.products == Products::kHalf, __half, float>;
  StoreResult<Element>(sums, softmax.Normalisers(), p, head[kResult], first_query);
}

template <Products kProducts, int kHead>
__global__ void __launch_bounds__(kTileThreads) MmaAttention(const __grid_constant__ Params p) {
#if __CUDA_ARCH__ < 800
  constexpr bool kRuns = kProducts != Products::kSplitTf32;
#else
  constexpr bool kRuns = true;
#endif
  if constexpr (kRuns) {
    Attend<MmaTile{kProducts, kHead}>(p);
  } else {
    __trap();
  }
}

}  // namespace

auto MmaKernelFor(Products products, int head_index) -> void (*)(Params) {
  return KernelInRow<3>(static_cast<int>(products), [&](auto row) {
    return KernelInRow<std::size(kHeadSizes)>(head_index, [](auto head) {
      return &MmaAttention<static_cast<Products>(decltype(row)::value),
                           kHeadSizes[decltype(head)::value]>;
    });
  });
}

}  // namespace convlane::cuda::attention
