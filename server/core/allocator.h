// Tunes malloc for a process through which frames flow.
#pragma once

#include <malloc.h>

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "kernels/backend/resources.h"

namespace convlane {

// Each heap keeps the most that it has held, so with one for each of a hundred threads memory
// creeps up for hours. With fewer than four, many cores wait for each other's locks.
inline int Heaps() { return std::clamp(UsableCores() / 2, 1, 4); }

// By default glibc hands each frame's memory back to the system, and faults it in anew.
inline void KeepFreedFrames() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
  // A thread's heap then grows in one step, not by an mprotect for each network buffer, which stops
  // every other thread's page faults.
  mallopt(M_TOP_PAD, 64 << 20);
  mallopt(M_ARENA_MAX, Heaps());
}

// Hands back what was kept. Other threads' allocations wait meanwhile, so it must be rare in a busy
// process.
inline void ReturnFreedMemory() {
  // malloc_trim leaves the free end of every heap but the first, up to 64 MiB each. Freeing a large
  // block there trims it, and new threads take the heaps in turn.
  mallopt(M_TRIM_THRESHOLD, 0);
  mallopt(M_TOP_PAD, 0);
  for (int heap = 0; heap < Heaps(); ++heap) {
    std::jthread([] {
      void* volatile block = std::malloc(128 << 10);
      std::free(block);
    }).join();
  }
  KeepFreedFrames();
  malloc_trim(0);
}

}  // namespace convlane
