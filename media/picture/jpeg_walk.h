// Walks a stretch of a baseline JPEG's Huffman codes. Device code includes this file.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/ops/dtype.h"

namespace convlane {

// What one or more whole codes, with their values' bits, take up. By default, an illegal code.
struct alignas(4) JpegSkip {
  static constexpr int kCoefficients = 64;
  // A side (luma or chroma) has a table for a DC code, one for several AC codes and one for one.
  static constexpr int kTables = 3;
  static constexpr int kWindow = 11;     // The bits that index those tables.
  static constexpr int kMostJoined = 8;  // The coefficients of several codes.

  uint8_t bits = 1;
  uint8_t coefficients = kCoefficients;  // An end of block takes all that are left.
  uint8_t room = 255;                    // The coefficients that the block must have left.
  uint8_t dc_bits = 0;                   // The last of `bits` that are a DC difference.

  // By the next 16 bits: their first kWindow, or all of them from `first_long` on.
  static constexpr int IndexOf(int next_bits, int first_long) {
    return std::max(next_bits >> (16 - kWindow),
                    next_bits - first_long + (first_long >> (16 - kWindow)));
  }
};

// Whole minimum coded units, from the bit `begin` to the first that ends at `end` or later.
struct JpegStretch {
  // A component's DC value, which is coded as differences, relative to where the walk began.
  struct Drift {
    int16_t last = 0;  // It leaves the legal range, and is noted for it, before it can wrap.
    int16_t least = 0;
    int16_t most = 0;

    bool operator==(const Drift&) const = default;
  };

  int run_up = 0;  // Where a guess at `begin` starts.
  int begin = 0;
  int end = 0;

  // What a walk found.
  int stop = -1;
  int units = 0;
  bool is_legal = true;
  std::array<Drift, 3> drifts = {};

  bool operator==(const JpegStretch&) const = default;
};

// A code's place depends on the one before it. But a walk that starts at the wrong bit soon falls
// into step with the true one, so all of a scan's stretches can be guessed at once.
struct JpegWalk {
  static constexpr int kStretches = 512;  // About that many, unless restart markers make more.
  static constexpr int kSlackWords = 3;

  const JpegSkip* skips = nullptr;
  int first_long = 0;
  const uint32_t* words = nullptr;  // Without markers or stuffed zeros, and followed by the slack.
  int bits = 0;
  int luma_blocks = 0;  // In a unit, before one of Cb and one of Cr.
  JpegStretch* stretches = nullptr;
  int stretch_count = 0;

  constexpr int table_size() const { return JpegSkip::IndexOf(1 << 16, first_long); }

  CONVLANE_HOST_DEVICE JpegStretch Guess(const JpegStretch& stretch) const {
    return Walk(Walk(stretch.run_up, stretch.begin).stop, stretch.end);
  }

  CONVLANE_HOST_DEVICE JpegStretch Walk(int begin, int end) const {
    JpegStretch stretch{.begin = begin, .end = end, .stop = begin};
    int& position = stretch.stop;
    int loaded = position / 32;
    uint64_t pair = uint64_t{Word(loaded)} << 32 | Word(loaded + 1);
    int block = 0;
    int coefficient = 0;
    while (position < end || block + coefficient > 0) {
      if (position / 32 > loaded) pair = pair << 32 | Word(++loaded + 1);
      const auto next_bits = static_cast<uint32_t>(pair << position % 32 >> 32);
      const int table = (block < luma_blocks ? 0 : JpegSkip::kTables) + (coefficient > 0) +
                        (coefficient >= JpegSkip::kCoefficients - JpegSkip::kMostJoined);
      const JpegSkip skip = skips[table * table_size() +
                                  JpegSkip::IndexOf(static_cast<int>(next_bits >> 16), first_long)];
      position = std::min(position + skip.bits, bits + 1);
      stretch.is_legal &= coefficient + skip.room <= JpegSkip::kCoefficients;
      if (skip.dc_bits > 0) AddDc(next_bits, skip, std::max(0, block - luma_blocks + 1), stretch);

      coefficient += skip.coefficients;
      if (coefficient < JpegSkip::kCoefficients) continue;
      coefficient = 0;
      if (++block < luma_blocks + 2) continue;
      block = 0;
      ++stretch.units;
    }
    return stretch;
  }

 private:
  CONVLANE_HOST_DEVICE uint32_t Word(int index) const {
    const uint32_t word = words[index];
    return word << 24 | (word & 0xFF00) << 8 | (word >> 8 & 0xFF00) | word >> 24;
  }

  CONVLANE_HOST_DEVICE static void AddDc(uint32_t next_bits, JpegSkip skip, int component,
                                         JpegStretch& stretch) {
    const int most = (1 << skip.dc_bits) - 1;
    const int value = static_cast<int>(next_bits >> (32 - skip.bits)) & most;
    const int difference = 2 * value < most ? value - most : value;
    // Not by index, which would take the stretch out of a GPU's registers.
    for (int c = 0; c < 3; ++c) {
      JpegStretch::Drift& drift = stretch.drifts[c];
      drift.last = static_cast<int16_t>(drift.last + (c == component ? difference : 0));
      drift.least = std::min(drift.least, drift.last);
      drift.most = std::max(drift.most, drift.last);
    }
  }
};

}  // namespace convlane
