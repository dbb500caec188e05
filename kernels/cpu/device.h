// The host as a Device. A queue's calls return when their work is done, and recordings take turns
// at all the cores.
#pragma once

#include <memory>

#include "kernels/backend/device.h"

namespace convlane::cpu {

// Waking the threads for less gains little, and they spin for longer than the copy takes.
inline constexpr int64_t kCopyWorthThreads = 8 << 20;

std::unique_ptr<Device> MakeDevice();

}  // namespace convlane::cpu
