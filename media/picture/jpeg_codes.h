// Follows the Huffman codes of a baseline YCbCr scan, without computing its pixels.
#pragma once

#include <array>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "media/picture/jpeg_walk.h"

namespace convlane {

// As a file gives it: how many codes have each length from 1 to 16, and then their symbols.
using HuffmanTable = std::span<const uint8_t>;

// The blocks from one restart marker to the next.
struct RestartInterval {
  int begin = 0;  // Bytes into the scan's data.
  int end = 0;
  int units = 0;  // Minimum coded units: the luma blocks, then one of Cb and one of Cr.
};

struct CodedScan {
  static constexpr int kMaxBytes = 1 << 27;  // Bits are counted in an int.

  std::array<HuffmanTable, 4> tables;  // Luma's DC and AC, then chroma's.
  int luma_blocks = 0;
  std::array<int, 3> max_dcs = {};  // Of each component, in its own steps.
  std::span<const uint8_t> data;    // Without markers or stuffed zeros.
  std::vector<RestartInterval> intervals;
};

// A scan, ready to be walked in stretches. A GPU may guess those first.
class JpegCodes {
 public:
  // Nothing if the tables are not such as an encoder writes.
  static std::optional<JpegCodes> Make(CodedScan scan);

  // All that a walk reads, in one piece. It begins with the stretches, which guesses may replace.
  std::span<std::byte> block() const { return {block_.get(), block_bytes_}; }
  std::span<JpegStretch> stretches() const;
  JpegWalk WalkAt(std::byte* copy_of_block) const;
  JpegWalk walk() const { return WalkAt(block_.get()); }

  // Whether each interval holds exactly its units, in codes that an encoder would write. It walks
  // the stretches that have no right guess, and gives up if they have over `most_walked_bits`.
  bool HoldsItsUnits(int most_walked_bits = INT_MAX) const;

 private:
  JpegCodes() = default;

  JpegWalk sizes_;  // Without its addresses.
  std::array<int, 3> max_dcs_ = {};
  std::vector<RestartInterval> intervals_;
  std::shared_ptr<std::byte[]> block_;
  size_t block_bytes_ = 0;
};

}  // namespace convlane
