#include "kernels/cuda/runtime/tensor_map.h"

#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include <array>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/cuda/runtime/launch.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::cuda {
namespace {

// Looked up at run time, so that programs start where there is no driver to link with.
struct Driver {
  PFN_cuTensorMapEncodeTiled_v12000 encode_tiled = nullptr;
  PFN_cuTensorMapEncodeIm2col_v12000 encode_im2col = nullptr;
  int version = 0;
};

absl::StatusOr<Driver> FindDriver() {
  const auto find = [](const char* name, auto& function) {
    return ToStatus(cudaGetDriverEntryPointByVersion(name, reinterpret_cast<void**>(&function),
                                                     12000, cudaEnableDefault),
                    name);
  };
  Driver driver;
  RETURN_IF_ERROR(find("cuTensorMapEncodeTiled", driver.encode_tiled));
  RETURN_IF_ERROR(find("cuTensorMapEncodeIm2col", driver.encode_im2col));
  RETURN_IF_ERROR(ToStatus(cudaDriverGetVersion(&driver.version), "reading the driver's version"));
  return driver;
}

CUtensorMapSwizzle SwizzleOf(int row_bytes) {
  if (row_bytes == 128) return CU_TENSOR_MAP_SWIZZLE_128B;
  return row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_32B;
}

}  // namespace

absl::StatusOr<CUtensorMap> EncodeTensorMap(const TensorMapSpec& spec, const void* address) {
  static const absl::StatusOr<Driver> driver = FindDriver();
  RETURN_IF_ERROR(driver.status());

  const auto box_row = static_cast<cuuint32_t>(spec.box_row_bytes / SizeOf(spec.dtype));
  std::array<cuuint64_t, 5> sizes = {static_cast<cuuint64_t>(spec.row_elements)};
  std::array<cuuint32_t, 5> box = {box_row};
  std::array<cuuint32_t, 5> strides = {1};
  std::array<cuuint64_t, 4> stride_bytes{};
  std::array<int, 4> lower{};
  std::array<int, 4> upper{};
  int64_t span_bytes = spec.row_elements * SizeOf(spec.dtype);
  for (size_t i = 0; i < spec.axes.size(); ++i) {
    const TensorMapSpec::Axis& axis = spec.axes[i];
    sizes[i + 1] = axis.size;
    box[i + 1] = axis.box;
    strides[i + 1] = axis.stride;
    stride_bytes[i] = axis.size > 1 ? axis.stride_bytes : RoundUp(span_bytes, 16);
    lower[i] = axis.lower_corner;
    upper[i] = axis.upper_corner;
    span_bytes += (axis.size - 1) * axis.stride_bytes;
  }

  CUtensorMap map{};
  const CUtensorMapDataType type = spec.dtype == DType::kFloat16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                                                                 : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  const auto rank = static_cast<cuuint32_t>(spec.axes.size() + 1);
  void* data = const_cast<void*>(address);
  const CUresult result =
      spec.im2col_pixels == 0
          ? driver->encode_tiled(&map, type, rank, data, sizes.data(), stride_bytes.data(),
                                 box.data(), strides.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                                 SwizzleOf(spec.box_row_bytes), CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                 CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE)
          : driver->encode_im2col(&map, type, rank, data, sizes.data(), stride_bytes.data(),
                                  lower.data(), upper.data(), box_row, spec.im2col_pixels,
                                  strides.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                                  SwizzleOf(spec.box_row_bytes), CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    return absl::InternalError(absl::StrCat("the driver refused a tensor map: error ", result));
  }
  // Drivers up to 13.1 set a bit that faults on small tensors; CUTLASS clears it likewise.
  if (driver->version <= 13010 && span_bytes < 128 * 1024) map.opaque[1] &= ~(uint64_t{1} << 21);
  return map;
}

}  // namespace convlane::cuda
