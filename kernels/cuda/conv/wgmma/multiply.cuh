// The Hopper kernel's products.
#pragma once

#include "kernels/cuda/conv/wgmma/block.cuh"

namespace convlane::cuda::conv {

// Queues kTerms terms of kParts x 32 bytes, back to back: tensor cores idle during the least loop
// overhead. Addresses are in 16-byte units. Terms lie in rows of three, or all in one row.
// `meanwhile(term)` is called once each term but the last is queued.
template <int kTerms, int kParts, int kSubtiles, int kCount, class Meanwhile>
__device__ __forceinline__ void MultiplyHalf(float (&sums)[kSubtiles][kCount], const WgmmaParams& p,
                                             uint32_t input, uint32_t weights,
                                             Meanwhile meanwhile) {
  constexpr int kTermUnits = kCount * 2 * kParts * 2;
  constexpr uint32_t kWeightLayout = DescriptorLayout(kParts * 32, kParts * 32 * 8);
  BeginProducts();
#pragma unroll
  for (int term = 0; term < kTerms; ++term) {
    const uint32_t shift = term % 3 * p.term_units + term / 3 * p.three_terms_units;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
#pragma unroll
      for (int i = 0; i < kSubtiles; ++i) {
        GroupMultiply(sums[i], {input + shift + i * p.subtile_units + 2 * part, p.input_layout},
                      {weights + term * kTermUnits + 2 * part, kWeightLayout});
      }
    }
    if (term + 1 < kTerms) meanwhile(term);
  }
  CommitProducts();
}

// One FP32 term, as high * high + high * low + low * high in TF32, which has FP32's range.
// Tensor cores truncate as they add, so each term starts from zero, small terms first, and joins
// the sums by ordinary rounded additions.
template <int kParts, int kCount>
__device__ __forceinline__ void MultiplySplit(float (&sums)[1][kCount], const WgmmaParams& p,
                                              uint32_t input_address, uint32_t weights) {
  constexpr int kRowBytes = kParts * 32;
  const int lane = threadIdx.x % 32;
  const uint32_t row = input_address + (threadIdx.x / 32 % 4 * 2 + lane / 8 % 2) * p.group_pitch +
                       lane % 8 * kRowBytes + lane / 16 * 16;
  uint32_t high[kParts][4];
  uint32_t low[kParts][4];
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    const uint32_t address = row + 32 * part;
    LoadMatrices(low[part], address ^ (address >> 3 & (kRowBytes - 16)));
  }
#pragma unroll
  for (int part = 0; part < kParts; ++part) {
    SplitOffTf32(high[part], low[part]);
#pragma unroll
    for (int i = 0; i < 4; ++i) Pin(high[part][i]), Pin(low[part][i]);
  }
  const auto plane = [&](int index, int part) {
    return SharedMatrix{weights + index * (kCount * 2 * kRowBytes >> 4) + 2 * part,
                        DescriptorLayout(kRowBytes, 8 * kRowBytes)};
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

}  // namespace convlane::cuda::conv
