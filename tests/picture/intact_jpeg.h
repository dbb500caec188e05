// The whole check that a JPEG passes before a GPU decodes it.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "media/picture/jpeg_scan.h"

namespace convlane {

// The file up to its end marker, if it is intact. `guess` stands for the GPU.
inline std::optional<std::span<const std::byte>> IntactBaselineJpeg(
    std::span<const std::byte> file, const std::function<void(const JpegWalk&)>& guess = nullptr) {
  const std::optional<BaselineJpeg> jpeg = ReadBaselineJpeg(file);
  if (jpeg && guess) guess(jpeg->codes.walk());
  return jpeg && jpeg->codes.HoldsItsUnits() ? std::optional(jpeg->file) : std::nullopt;
}

}  // namespace convlane
