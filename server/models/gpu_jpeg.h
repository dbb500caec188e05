// Sends JPEG frames to the GPU's own decoder, where there is one and it can be trusted with them.
#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "absl/status/status.h"
#include "kernels/cuda/vision/jpeg_decoder.h"

namespace convlane::models {

// The part of a picture's file to give the GPU; nothing if the host must decode it. It reads the
// whole file, in a fraction of the time that decoding takes.
std::optional<std::span<const std::byte>> ForGpuDecoder(std::span<const std::byte> file);

absl::Status DecodeOnGpu(std::span<const cuda::JpegJob> jobs);

}  // namespace convlane::models
