#include "kernels/cuda/runtime/heap.h"

#include <algorithm>
#include <limits>
#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/ops/arithmetic.h"
#include "kernels/ops/program.h"

namespace convlane::cuda {
namespace {

// Freed memory that is kept for what comes next: some forty decoded 1080p frames, or twice that.
constexpr uint64_t kKeptBytes = uint64_t{256} << 20;

}  // namespace

absl::StatusOr<std::shared_ptr<Heap>> Heap::Make() {
  auto heap = std::make_shared<Heap>();
  int has_pools = 0;
  RETURN_IF_ERROR(ToStatus(cudaDeviceGetAttribute(&has_pools, cudaDevAttrMemoryPoolsSupported, 0),
                           "asking for memory pools"));
  if (has_pools == 0) return heap;

  ASSIGN_OR_RETURN(heap->stream_, NewStream());
  const cudaMemPoolProps properties{.allocType = cudaMemAllocationTypePinned,
                                    .location = {.type = cudaMemLocationTypeDevice}};
  cudaMemPool_t pool = nullptr;
  RETURN_IF_ERROR(ToStatus(cudaMemPoolCreate(&pool, &properties), "making a memory pool"));
  heap->pool_.reset(pool);
  // The pool's own threshold counts the memory in use too, so Free trims it instead.
  uint64_t never = std::numeric_limits<uint64_t>::max();
  RETURN_IF_ERROR(ToStatus(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &never),
                           "making a memory pool"));
  return heap;
}

absl::StatusOr<Memory> Heap::Allocate(int64_t bytes) {
  const std::string doing = absl::StrCat("allocating ", bytes, " bytes of GPU memory");
  const size_t size = RoundUp(std::max<int64_t>(bytes, 1), kBufferAlignment);
  void* address = nullptr;
  if (pool_ == nullptr) {
    RETURN_IF_ERROR(ToStatus(cudaMalloc(&address, size), doing));
    return Memory(static_cast<std::byte*>(address), cudaFree);
  }
  RETURN_IF_ERROR(
      ToStatus(cudaMallocFromPoolAsync(&address, size, pool_.get(), stream_.get()), doing));
  Memory memory(static_cast<std::byte*>(address),
                [heap = shared_from_this()](void* freed) { heap->Free(freed); });
  // Then any stream may use it. This one has no work to wait for.
  RETURN_IF_ERROR(ToStatus(cudaStreamSynchronize(stream_.get()), doing));
  return memory;
}

void Heap::Free(void* memory) const {
  cudaFreeAsync(memory, stream_.get());
  uint64_t held = 0;
  uint64_t used = 0;
  cudaMemPoolGetAttribute(pool_.get(), cudaMemPoolAttrReservedMemCurrent, &held);
  cudaMemPoolGetAttribute(pool_.get(), cudaMemPoolAttrUsedMemCurrent, &used);
  if (held <= used + 2 * kKeptBytes) return;
  cudaStreamSynchronize(stream_.get());
  cudaMemPoolTrimTo(pool_.get(), used + kKeptBytes);
}

absl::StatusOr<Memory> AllocatePinned(int64_t bytes) {
  void* memory = nullptr;
  RETURN_IF_ERROR(ToStatus(cudaMallocHost(&memory, std::max<int64_t>(bytes, 1)),
                           absl::StrCat("allocating ", bytes, " bytes of pinned memory")));
  return Memory(static_cast<std::byte*>(memory), cudaFreeHost);
}

}  // namespace convlane::cuda
