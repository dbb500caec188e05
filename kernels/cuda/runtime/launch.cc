#include "kernels/cuda/runtime/launch.h"

#include <array>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace convlane::cuda {
namespace {

constexpr int kSharedBytesWithoutOptIn = 48 * 1024;

// Raises the limit to the most there is, so that threads that launch one kernel with different
// sizes cannot undo each other.
absl::Status AllowAllSharedMemory(const void* kernel, const Target& target) {
  cudaFuncAttributes attributes{};
  RETURN_IF_ERROR(ToStatus(cudaFuncGetAttributes(&attributes, kernel), "loading a kernel"));
  const int most = target.shared_bytes_per_block - static_cast<int>(attributes.sharedSizeBytes);
  if (attributes.maxDynamicSharedSizeBytes >= most) return absl::OkStatus();
  return ToStatus(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most),
                  "raising a kernel's shared memory");
}

}  // namespace

absl::Status ToStatus(cudaError_t error, std::string_view doing) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();  // Clears an error that is not sticky.
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          absl::StrCat("CUDA error while ", doing, ": ", cudaGetErrorString(error))};
}

absl::Status LaunchUntyped(const void* kernel, const Grid& grid, const void* params,
                           const Target& target, StreamHandle stream) {
  if (grid.shared_bytes > target.shared_bytes_per_block) {
    return absl::InternalError(absl::StrCat("a kernel asks for ", grid.shared_bytes,
                                            " bytes of shared memory; the GPU has ",
                                            target.shared_bytes_per_block));
  }
  // Static shared memory counts against the same 48 KiB.
  if (grid.shared_bytes > kSharedBytesWithoutOptIn / 2) {
    RETURN_IF_ERROR(AllowAllSharedMemory(kernel, target));
  }
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (target.capability >= 90) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster.x * grid.cluster.y * grid.cluster.z > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {grid.cluster.x, grid.cluster.y, grid.cluster.z};
  }
  const cudaLaunchConfig_t config{.gridDim = grid.blocks,
                                  .blockDim = grid.threads,
                                  .dynamicSmemBytes = static_cast<size_t>(grid.shared_bytes),
                                  .stream = static_cast<cudaStream_t>(stream),
                                  .attrs = attributes.data(),
                                  .numAttrs = count};
  void* argument = const_cast<void*>(params);
  return ToStatus(cudaLaunchKernelExC(&config, kernel, &argument), "launching a kernel");
}

}  // namespace convlane::cuda
