// Element types. Device code includes this file, so it needs only the standard library.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define CONVLANE_HOST_DEVICE __host__ __device__
#else
#define CONVLANE_HOST_DEVICE
#endif

namespace convlane {

// kBool is one byte, 0 or 1.
enum class DType : uint8_t { kFloat32, kFloat16, kUint8, kUint16, kInt8, kInt32, kInt64, kBool };

constexpr int SizeOf(DType dtype) {
  switch (dtype) {
    case DType::kInt64:
      return 8;
    case DType::kFloat32:
    case DType::kInt32:
      return 4;
    case DType::kFloat16:
    case DType::kUint16:
      return 2;
    default:
      return 1;
  }
}

constexpr bool IsFloat(DType dtype) { return dtype == DType::kFloat32 || dtype == DType::kFloat16; }

}  // namespace convlane
