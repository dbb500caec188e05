// A layer normalisation, folded into the product that follows it.
//
// With its scale in the weights w and its shift in the bias b, a pixel x gives
//   (w . x - mean(x) * sum(w)) / deviation(x) + b.
// So the tensor cores multiply x as it is, while the warps measure it in shared memory. sum(w) is
// of the rounded weights, so a large mean does not magnify their rounding. The variance comes from
// a mean of squares in FP32, which errs by less than rounding x to FP16 did.
#pragma once

#include "kernels/cuda/conv/epilogue.cuh"
#include "kernels/cuda/conv/wgmma/block.cuh"

namespace convlane::cuda::conv {

// Of the pixels whose sums a thread holds. The four threads of a pixel take a quarter of it each.
template <int kSubtiles>
class RowMoments {
 public:
  // Takes in a term, which starts `units` of 16 bytes into shared memory. The swizzle moves values
  // only within their row, so it does not matter here.
  template <int kRowBytes>
  __device__ __forceinline__ void Add(uint32_t units) {
    constexpr int kLoads = kRowBytes / 64;
    const int first_row = threadIdx.x / 32 % 4 * kChunkPixels + RowOf(0);
    const char* first = wgmma_shared + units * 16 + first_row * kRowBytes + threadIdx.x % 4 * 16;
#pragma unroll
    for (int i = 0; i < kRows * kLoads; ++i) {
      const int row = i % kRows;
      // Adjacent rows start on different halves, to meet different banks.
      const int piece = (i / kRows + first_row) % kLoads;
      const uint4 words = *reinterpret_cast<const uint4*>(
          first + (row / 2 * kSubtilePixels + row % 2 * 8) * kRowBytes + piece * 64);
#pragma unroll
      for (const uint32_t word : {words.x, words.y, words.z, words.w}) {
        const float2 pair = UnpackHalves(word);
        totals_[row] += pair.x + pair.y;
        squares_[row] = fmaf(pair.x, pair.x, fmaf(pair.y, pair.y, squares_[row]));
      }
    }
  }

  // Corrects sums that started from zero. See WeightLayout::normalizes for `bias` and `unscale`.
  template <int kCount>
  __device__ __forceinline__ void Apply(float (&sums)[kSubtiles][kCount], const float* bias,
                                        float unscale, const Normalizing& normalizing) const {
    float means[kRows];
    float gains[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      means[row] = OverPixel(totals_[row]) * normalizing.share;
      const float variance = OverPixel(squares_[row]) * normalizing.share - means[row] * means[row];
      gains[row] = rsqrtf(fmaxf(variance, 0) + normalizing.epsilon) * unscale;
    }
#pragma unroll
    for (int i = 0; i < kCount / 4; ++i) {
      float four[4];
      LoadFour(four, bias + i * 16 + threadIdx.x % 4 * 4, DType::kFloat32);
#pragma unroll
      for (int j = 0; j < 2 * kRows; ++j) {
        float& sum = sums[j / 4][i * 4 + j % 4];
        sum = fmaf(fmaf(-means[j / 2], four[2 + j % 2], sum), gains[j / 2], four[j % 2]);
      }
    }
  }

 private:
  static constexpr int kRows = 2 * kSubtiles;

  static __device__ __forceinline__ float OverPixel(float value) {
    value += __shfl_xor_sync(~0U, value, 1);
    return value + __shfl_xor_sync(~0U, value, 2);
  }

  float totals_[kRows] = {};
  float squares_[kRows] = {};
};

}  // namespace convlane::cuda::conv
