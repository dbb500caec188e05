// Loads and stores of values that are FP32 or FP16, as a kernel learns at run time.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "kernels/ops/dtype.h"

namespace convlane::cuda {

// The type that stores a float of this kind.
template <DType kType>
  requires(IsFloat(kType))
using FloatOf = std::conditional_t<kType == DType::kFloat16, __half, float>;

// Calls `visit(T{})` with that type.
template <class Visitor>
__device__ __forceinline__ auto VisitFloatType(DType dtype, Visitor visit) {
  if (dtype == DType::kFloat16) return visit(__half{});
  return visit(float{});
}

// SizeOf for floats, in fewer instructions.
constexpr int FloatBytes(DType dtype) { return dtype == DType::kFloat16 ? 2 : 4; }

__device__ __forceinline__ uint32_t PackHalves(float low, float high) {
  const __half2 pair = __floats2half2_rn(low, high);
  return reinterpret_cast<const uint32_t&>(pair);
}

__device__ __forceinline__ float2 UnpackHalves(uint32_t bits) {
  return __half22float2(reinterpret_cast<const __half2&>(bits));
}

__device__ __forceinline__ float LoadOne(const void* data, int64_t index, DType dtype) {
  return dtype == DType::kFloat16 ? __half2float(static_cast<const __half*>(data)[index])
                                  : static_cast<const float*>(data)[index];
}

__device__ __forceinline__ void StoreOne(void* data, int64_t index, DType dtype, float value) {
  if (dtype == DType::kFloat16) {
    static_cast<__half*>(data)[index] = __float2half_rn(value);
  } else {
    static_cast<float*>(data)[index] = value;
  }
}

__device__ __forceinline__ void LoadFour(float (&values)[4], const void* from, DType dtype) {
  if (dtype == DType::kFloat16) {
    const uint2 bits = *static_cast<const uint2*>(from);
    const float2 low = UnpackHalves(bits.x);
    const float2 high = UnpackHalves(bits.y);
    values[0] = low.x, values[1] = low.y, values[2] = high.x, values[3] = high.y;
  } else {
    const float4 four = *static_cast<const float4*>(from);
    values[0] = four.x, values[1] = four.y, values[2] = four.z, values[3] = four.w;
  }
}

__device__ __forceinline__ void StoreFour(void* to, DType dtype, const float* values) {
  if (dtype == DType::kFloat16) {
    *static_cast<uint2*>(to) = {PackHalves(values[0], values[1]), PackHalves(values[2], values[3])};
  } else {
    *static_cast<float4*>(to) = {values[0], values[1], values[2], values[3]};
  }
}

}  // namespace convlane::cuda
