// Launches kernels from plain C++, so that .cu files hold device code alone and compile quickly.
#pragma once

#include <cuda_runtime_api.h>

#include <string_view>
#include <type_traits>

#include "absl/status/status.h"
#include "kernels/backend/device.h"
#include "kernels/cuda/target.h"

namespace convlane::cuda {

// OK, or a status that says what was being done and how it failed.
absl::Status ToStatus(cudaError_t error, std::string_view doing);

struct Grid {
  dim3 blocks;
  dim3 threads;
  int shared_bytes = 0;  // Dynamic.
  dim3 cluster;
};

absl::Status LaunchUntyped(const void* kernel, const Grid& grid, const void* params,
                           const Target& target, StreamHandle stream);

// From capability 90 on, a kernel may start before the one ahead of it has ended. So every block
// calls WaitForEarlierKernels() before it touches any buffer, and before it exits; only packed
// constants may be read earlier.
template <class Params>
absl::Status LaunchKernel(void (*kernel)(Params), const Grid& grid,
                          const std::type_identity_t<Params>& params, const Target& target,
                          StreamHandle stream) {
  return LaunchUntyped(reinterpret_cast<const void*>(kernel), grid, &params, target, stream);
}

}  // namespace convlane::cuda
