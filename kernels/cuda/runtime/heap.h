// GPU memory that comes and goes without stopping other threads' work, as cudaFree would.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "kernels/backend/device.h"
#include "kernels/cuda/runtime/owned.h"

namespace convlane::cuda {

// Thread-safe. What it gives out keeps it alive.
class Heap : public std::enable_shared_from_this<Heap> {
 public:
  static absl::StatusOr<std::shared_ptr<Heap>> Make();

  absl::StatusOr<Memory> Allocate(int64_t bytes);

 private:
  void Free(void* memory) const;

  OwnedStream stream_;
  Owned<cudaMemPool_t, cudaMemPoolDestroy> pool_;  // Null where the GPU has none: most vGPUs.
};

absl::StatusOr<Memory> AllocatePinned(int64_t bytes);

}  // namespace convlane::cuda
