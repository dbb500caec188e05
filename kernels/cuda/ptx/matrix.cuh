// Inline PTX for the warp-level matrix instructions and what feeds them. sm_75 and up.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>

namespace convlane::cuda {

// Four 8x8 matrices of 16-bit values; each lane names one 16-byte row.
__device__ __forceinline__ void LoadMatrices(uint32_t (&to)[4], uint32_t row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row_address)
               : "memory");
}

// The same, with each matrix transposed.
__device__ __forceinline__ void LoadMatricesTransposed(uint32_t (&to)[4], uint32_t row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
               : "r"(row_address)
               : "memory");
}

// sum[16x8] += a[16x16] * b[16x8], FP16 into FP32.
__device__ __forceinline__ void WarpMultiply(float* sum, const uint32_t (&a)[4], uint32_t b_low,
                                             uint32_t b_high) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high));
#else
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%8}, "
      "{%0, %1, %2, %3};\n"
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%6, %7}, {%9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high));
#endif
}

// sum[16x8] += a[16x8] * b[8x8], TF32 into FP32. sm_80 and up.
__device__ __forceinline__ void WarpMultiplyTf32(float (&sum)[4], const uint32_t (&a)[4],
                                                 uint32_t b_low, uint32_t b_high) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high));
}

// Rounds four floats to TF32 in `high`, and leaves what remains of them. sm_80 and up.
__device__ __forceinline__ void SplitOffTf32(uint32_t (&high)[4], uint32_t (&floats)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float x = __uint_as_float(floats[i]);
    asm("cvt.rna.satfinite.tf32.f32 %0, %1;" : "=r"(high[i]) : "f"(x));
    floats[i] = __float_as_uint(x - __uint_as_float(high[i]));
  }
}

// Copies the first `bytes` of 16 to shared memory and zeroes the rest. sm_80 and up.
__device__ __forceinline__ void CopyAsync(uint32_t to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes)
               : "memory");
}

// The same from an address that is only a multiple of 8.
__device__ __forceinline__ void CopyAsyncInHalves(uint32_t to, const char* from, int bytes) {
  asm volatile(
      "cp.async.ca.shared.global [%0], [%1], 8, %2;\n"
      "cp.async.ca.shared.global [%0 + 8], [%3], 8, %4;" ::"r"(to),
      "l"(from), "r"(min(bytes, 8)), "l"(bytes > 8 ? from + 8 : from), "r"(max(bytes - 8, 0))
      : "memory");
}

__device__ __forceinline__ void CommitCopies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int kStillPending>
__device__ __forceinline__ void WaitForCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kStillPending) : "memory");
}

// Predicated, where an `if` might become a branch around the work that makes the values.
__device__ __forceinline__ void StoreIf(bool condition, void* to, const uint32_t (&words)[4]) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v4.b32 [%1], {%2, %3, %4, %5}; }" ::"r"(
          static_cast<uint32_t>(condition)),
      "l"(to), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]));
}

__device__ __forceinline__ void StoreIf(bool condition, float* to, float value) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.f32 [%1], %2; }" ::"r"(
                   static_cast<uint32_t>(condition)),
               "l"(to), "f"(value));
}

__device__ __forceinline__ void StoreIf(bool condition, __half* to, __half value) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.b16 [%1], %2; }" ::"r"(
                   static_cast<uint32_t>(condition)),
               "l"(to), "h"(__half_as_ushort(value)));
}

// Relative error 2^-11.
__device__ __forceinline__ float ApproximateTanh(float x) {
  float result;
  asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// Within 2 units in the last place; subnormal results are 0.
__device__ __forceinline__ float Exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// Keeps the compiler from moving work on `value` across this point.
__device__ __forceinline__ void Pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
__device__ __forceinline__ void Pin(uint32_t& value) { asm volatile("" : "+r"(value)::"memory"); }

// Without this around a warpgroup's products, ptxas waits for each before it starts the next.
template <class T, int kRows, int kColumns>
__device__ __forceinline__ void PinAll(T (&values)[kRows][kColumns]) {
#pragma unroll
  for (int i = 0; i < kRows * kColumns; ++i) Pin(values[i / kColumns][i % kColumns]);
}

}  // namespace convlane::cuda
