// Tunes malloc for a process through which frames flow.
#pragma once

#include <malloc.h>

namespace convlane {

// By default glibc hands each frame's memory back to the system, and faults it in anew.
inline void KeepFreedFrames() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 128 << 20);
}

}  // namespace convlane
