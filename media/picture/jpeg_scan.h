// Vouches for a JPEG without decoding it.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "media/picture/jpeg_codes.h"

namespace convlane {

// A baseline YCbCr JPEG (4:4:4, 4:2:2 or 4:2:0) with its own tables and one scan. It is intact if
// its codes hold exactly the blocks that its header promises.
//
// NVIDIA's hardware decoder needs that checked: given a scan that lost data, it reports success and
// leaves pixels of an earlier picture in the rest. So what libjpeg tolerates but no encoder writes
// is refused too, as the hardware might lose its place there.
struct BaselineJpeg {
  std::span<const std::byte> file;  // Up to its end marker.
  JpegCodes codes;
};

// Nothing for any other file, which may still be one that DecodePicture takes.
std::optional<BaselineJpeg> ReadBaselineJpeg(std::span<const std::byte> file);

// A webcam's MJPEG frame leaves out the Huffman tables, and means the standard's. This puts them
// in.
std::vector<std::byte> WithStandardTables(std::span<const std::byte> jpeg);

}  // namespace convlane
