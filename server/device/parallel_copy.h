// Copies a frame on several cores: one alone takes about as long as the GPU does over a network.
#pragma once

#include <cstddef>

#include "absl/strings/cord.h"
#include "kernels/backend/thread_pool.h"

namespace convlane::device {

void ParallelCopy(const absl::Cord& from, std::byte* to, ThreadPool& helpers);

}  // namespace convlane::device
