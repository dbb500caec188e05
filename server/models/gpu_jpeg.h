// Sends JPEG frames to the GPU's own decoder, where there is one and it can be trusted with them.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "kernels/backend/device.h"

namespace convlane::models {

// Starts the GPU's decoder, and names what decodes JPEG frames for `device`: "nvjpeg" or "cpu".
std::string_view StartJpegDecoding(const Device& device);

// The picture's RGB pixels in the memory of `gpu`, or null if the host must decode it.
Memory DecodeOnGpu(std::span<const std::byte> file, Device& gpu);

}  // namespace convlane::models
