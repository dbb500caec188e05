// Large buffers in huge pages.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <memory>

namespace convlane {

inline constexpr size_t kHugePageBytes = 2 << 20;

// For memory that is about to be filled: faulting small pages in takes longer than the filling.
inline void AdviseHugePages(void* data, size_t bytes) {
  if (std::align(kHugePageBytes, kHugePageBytes, data, bytes) == nullptr) return;
  madvise(data, bytes - bytes % kHugePageBytes, MADV_HUGEPAGE);  // Only advice.
}

}  // namespace convlane
