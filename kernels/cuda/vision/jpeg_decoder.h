// The GPU's hardware JPEG decoder, through nvJPEG.
#pragma once

#include <cstddef>
#include <span>

#include "absl/status/status.h"

namespace convlane::cuda {

struct JpegJob {
  std::span<const std::byte> file;  // One that IntactBaselineJpeg has vouched for.
  int width = 0;
  std::byte* rgb = nullptr;  // UINT8 [height, width, 3], in the GPU's memory.
};

// OK, or why there is no such decoder. The first call loads nvJPEG, which takes a moment.
absl::Status StartJpegDecoder();

// Decodes the files side by side, and waits. The pixels are within one level of libjpeg-turbo's.
// Any thread may call it.
absl::Status DecodeJpegs(std::span<const JpegJob> jobs);

}  // namespace convlane::cuda
