// Decides whether a JPEG's pixels are all there, and whether its data is provably damaged.
//
// A JPEG has no checksum, and libjpeg takes any bits for blocks until it has enough. But bytes that
// were lost, repeated or overwritten nearly always leave an illegal code, or another number of
// blocks than the header promises. A camera's padding and a missing end marker leave neither.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"

struct jpeg_decompress_struct;

namespace convlane {

// For one file.
class JpegCheck {
 public:
  // The most bytes of anything but zeros that count as padding before a marker.
  static constexpr size_t kMaxPaddingBytes = 64;

  // Arithmetic and lossless coding, which cameras do not write, are left to libjpeg.
  static bool Covers(const jpeg_decompress_struct& jpeg);

  // Checks the scan that `jpeg` is about to read. If it completes the picture, whatever follows it
  // is taken out of libjpeg's input.
  absl::Status CheckScan(jpeg_decompress_struct& jpeg);

  // Whether the scans so far hold every bit of every coefficient.
  bool is_complete() const { return is_complete_; }
  // A progressive file may end before that, but not before this.
  bool has_every_component() const { return has_every_component_; }

 private:
  static constexpr int kMaxComponents = 10;  // As libjpeg has it.

  absl::Status CountScan(const jpeg_decompress_struct& jpeg);

  std::unique_ptr<uint8_t[]> data_;  // Room for any restart interval.
  std::array<std::vector<uint64_t>, kMaxComponents> nonzero_;
  std::array<bool, kMaxComponents> was_scanned_ = {};
  bool is_complete_ = false;
  bool has_every_component_ = false;
};

}  // namespace convlane
