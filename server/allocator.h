// Tunes malloc for a process through which frames flow.
#pragma once

#include <malloc.h>

#include <algorithm>

#include "kernels/backend/resources.h"

namespace convlane {

// By default glibc hands each frame's memory back to the system, and faults it in anew.
inline void KeepFreedFrames() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
  // A thread's heap then grows in one step, not by an mprotect for each network buffer, which stops
  // every other thread's page faults.
  mallopt(M_TOP_PAD, 64 << 20);
  // Each heap keeps the most that it has held, so with one for each of a hundred threads memory
  // creeps up for hours. With fewer than four, many cores wait for each other's locks.
  mallopt(M_ARENA_MAX, std::clamp(UsableCores() / 2, 1, 4));
}

}  // namespace convlane
