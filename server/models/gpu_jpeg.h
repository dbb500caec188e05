// Sends JPEG frames to the GPU's own decoder, where there is one and it can be trusted with them.
#pragma once

#include <cstddef>
#include <span>

#include "kernels/backend/device.h"

namespace convlane::models {

// The picture's RGB pixels in the memory of `gpu`, or null if the host must decode it.
Memory DecodeOnGpu(std::span<const std::byte> file, Device& gpu);

}  // namespace convlane::models
