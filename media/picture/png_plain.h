// The PNGs that cameras and most programs write: whole, not interlaced, with no palette, and with 8
// or 16 bits. libdeflate reads them in one piece, which is much faster than libpng's row by row.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "media/picture/picture.h"

namespace convlane {

// Both take a file whose header libpng has accepted, and what that header says.

// What DecodePlainPng allocates at most. It is 0 for a file of another kind, or a huge one.
int64_t PlainPngWorkingBytes(std::span<const std::byte> file, const PictureInfo& info);

// Gives false if the file is not plain, or has anything amiss. libpng then has the last word.
bool DecodePlainPng(std::span<const std::byte> file, const PictureInfo& info, std::byte* pixels);

}  // namespace convlane
