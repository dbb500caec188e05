// Loads, stores and conversions, for kernels that learn their operands' types at run time.
#pragma once

#include <cuda_fp16.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "kernels/cuda/common/floats.cuh"
#include "kernels/cuda/common/walk.h"
#include "kernels/cuda/ptx/basic.cuh"
#include "kernels/ops/formulas.h"

namespace convlane::cuda {

// Between a warp's loads and their first use, where ptxas would save registers by waiting for a few
// loads at a time. All the warp's threads must call it.
__device__ __forceinline__ void KeepLoadsTogether() { __syncwarp(); }

// This thread's item out of `count`. Spare threads get the last one, and must store nothing.
struct Item {
  int number;
  bool spare;
};

__device__ __forceinline__ Item ItemOf(int count) {
  const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
  return {static_cast<int>(min(thread, count - 1U)), thread >= count};
}

// Adjacent values that one instruction loads or stores.
template <class T, int kLanes>
struct alignas(sizeof(T) * kLanes) Pack {
  T lanes[kLanes];
};

template <class To, class From>
__device__ __forceinline__ To BitCast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  // Through void*, for __half2 declares a copy constructor, which rules out std::bit_cast.
  memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof(To));
  return to;
}

template <class T>
__device__ __forceinline__ T* Elements(const Array& array) {
  return static_cast<T*>(array.data);
}

// Each calls `visit(T{})` with the type that stores `dtype`.
template <class Visitor>
__device__ __forceinline__ auto VisitPixelType(DType dtype, Visitor visit) {
  if (dtype == DType::kFloat32) return visit(float{});
  if (dtype == DType::kFloat16) return visit(__half{});
  if (dtype == DType::kUint8) return visit(uint8_t{});
  return visit(uint16_t{});
}

template <class Visitor>
__device__ __forceinline__ auto VisitType(DType dtype, Visitor visit) {
  if (dtype <= DType::kUint16) return VisitPixelType(dtype, visit);
  if (dtype == DType::kInt8) return visit(int8_t{});
  if (dtype == DType::kInt32) return visit(int32_t{});
  if (dtype == DType::kInt64) return visit(int64_t{});
  return visit(bool{});
}

// As Copy converts.
template <class To, class From>
__device__ __forceinline__ To Convert(From value, bool toward_zero = false) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, __half>) {
    return Convert<To>(__half2float(value), toward_zero);
  } else if constexpr (!std::is_integral_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_same_v<From, float> &&
                       (std::is_same_v<To, uint8_t> || std::is_same_v<To, uint16_t>)) {
    // For pixels, one conversion does what Saturate does: it rounds, and gives 0 for NaN and
    // negatives.
    return min(toward_zero ? __float2uint_rz(value) : __float2uint_rn(value),
               unsigned{std::numeric_limits<To>::max()});
  } else if constexpr (std::is_same_v<From, float>) {
    return Saturate<To>(value, toward_zero);
  } else {
    return Saturate<To>(static_cast<int64_t>(value));
  }
}

// An element of any type, as a float or an int64_t.
template <class Value>
__device__ __forceinline__ Value Load(const Array& array, int64_t offset) {
  return VisitType(array.dtype,
                   [&]<class T>(T) { return Convert<Value>(Elements<T>(array)[offset]); });
}

template <class Value>
__device__ __forceinline__ void Store(const Array& array, int64_t offset, Value value,
                                      bool toward_zero = false) {
  VisitType(array.dtype,
            [&]<class T>(T) { Elements<T>(array)[offset] = Convert<T>(value, toward_zero); });
}

// Stores the result of integer arithmetic, which wraps where Store would saturate.
__device__ __forceinline__ void StoreWrapped(const Array& array, int64_t offset, int64_t value) {
  VisitType(array.dtype, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) Elements<T>(array)[offset] = static_cast<T>(value);
  });
}

// Copies one value of 1, 2, 4, 8 or 16 bytes; the offsets count such values.
__device__ __forceinline__ void CopyWord(int bytes, const Array& from, int64_t from_offset,
                                         const Array& to, int64_t to_offset) {
  const auto copy = [&]<class T>(T) {
    Elements<T>(to)[to_offset] = Elements<T>(from)[from_offset];
  };
  if (bytes == 16) return copy(uint4{});
  if (bytes == 8) return copy(uint64_t{});
  if (bytes == 4) return copy(uint32_t{});
  if (bytes == 2) return copy(uint16_t{});
  copy(uint8_t{});
}

// FP32 or FP16 values, 1 or kFloatLanes of them. Reading is in two parts, Fetch and Unpack, so that
// a thread can have several loads in flight before it waits for the first.
template <int kLanes>
using Floats = std::array<float, kLanes>;

template <int kLanes>
struct Fetched {
  uint32_t words[kLanes];
};

template <int kLanes>
__device__ __forceinline__ Fetched<kLanes> Fetch(const Array& array, int64_t offset) {
  const bool half = array.dtype == DType::kFloat16;
  if constexpr (kLanes == 1) {
    return {half ? Elements<uint16_t>(array)[offset] : Elements<uint32_t>(array)[offset]};
  } else {
    static_assert(kLanes == kFloatLanes);
    const auto* packs =
        reinterpret_cast<const uint4*>(Elements<char>(array) + offset * FloatBytes(array.dtype));
    const uint4 low = packs[0];
    uint4 high{};
    if (!half) high = packs[1];
    return {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  }
}

template <int kLanes>
__device__ __forceinline__ Floats<kLanes> Unpack(const Fetched<kLanes>& fetched, DType dtype) {
  Floats<kLanes> values;
  for (int lane = 0; lane < kLanes; ++lane) {
    const float2 pair = UnpackHalves(fetched.words[lane / 2]);
    const float half = lane % 2 == 0 ? pair.x : pair.y;
    values[lane] = dtype == DType::kFloat16 ? half : __uint_as_float(fetched.words[lane]);
  }
  return values;
}

template <int kLanes>
__device__ __forceinline__ void StoreFloats(const Array& array, int64_t offset,
                                            const Floats<kLanes>& v) {
  if constexpr (kLanes == 1) {
    StoreOne(array.data, offset, array.dtype, v[0]);
  } else if (array.dtype == DType::kFloat16) {
    const auto pair = [&](int i) { return PackHalves(v[i], v[i + 1]); };
    StoreGlobal(Elements<__half>(array) + offset, {pair(0), pair(2), pair(4), pair(6)});
  } else {
    for (int i = 0; i < kLanes; i += 4) {
      StoreGlobal(Elements<float>(array) + offset + i,
                  BitCast<uint4>(float4{v[i], v[i + 1], v[i + 2], v[i + 3]}));
    }
  }
}

}  // namespace convlane::cuda
