// Vouches for a JPEG without decoding it.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "media/picture/jpeg_walk.h"

namespace convlane {

// The file up to its end marker, if it is a baseline YCbCr JPEG (4:4:4, 4:2:2 or 4:2:0) with its
// own tables, whose one scan holds exactly the blocks that its header promises. Any other file may
// still be one that DecodePicture takes.
//
// NVIDIA's hardware decoder needs this: given a scan that lost data, it reports success and leaves
// pixels of an earlier picture in the rest. So this also refuses what libjpeg tolerates but no
// encoder writes, as the hardware might lose its place there. With a `guesser`, the host walks
// only the few stretches that were guessed wrongly.
std::optional<std::span<const std::byte>> IntactBaselineJpeg(std::span<const std::byte> file,
                                                             const JpegGuesser& guesser = {});

// A webcam's MJPEG frame leaves out the Huffman tables, and means the standard's. This puts them
// in.
std::vector<std::byte> WithStandardTables(std::span<const std::byte> jpeg);

}  // namespace convlane
