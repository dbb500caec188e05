// The GPU's hardware JPEG decoder, through nvJPEG.
#pragma once

#include <cstddef>
#include <span>

#include "absl/status/status.h"

namespace convlane::cuda {

// OK, or why there is no such decoder. The first call loads nvJPEG, which takes a moment.
absl::Status StartJpegDecoder();

// Decodes a `file` that IntactBaselineJpeg has vouched for into `rgb`, UINT8 [height, width, 3] in
// the GPU's memory, and sleeps until that is done. The calls of several threads are batched, one
// picture to each of the decoder's engines, and fail together.
absl::Status DecodeJpeg(std::span<const std::byte> file, int width, std::byte* rgb);

}  // namespace convlane::cuda
