// Follows the Huffman codes of a baseline YCbCr scan, without computing its pixels.
#pragma once

#include <array>
#include <cstdint>
#include <span>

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
  const uint32_t* words = nullptr;  // As a JpegWalk has them.
  std::span<const RestartInterval> intervals;
};

// Whether each interval holds exactly its units, in codes that an encoder would write.
bool HoldsItsUnits(const CodedScan& scan, const JpegGuesser& guesser);

}  // namespace convlane
