// Steps over the minimum coded units of any Huffman-coded DCT scan, sequential or progressive, and
// notices what libjpeg passes over in silence: a coefficient outside its block, an impossible DC
// value, and exactly where the units end. JpegWalk does that in parallel, for baseline YCbCr alone.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

struct jpeg_decompress_struct;

namespace convlane {

class JpegUnits {
 public:
  static constexpr int kSlackBytes = 512;  // More than one block can take.

  // Of the scan that `jpeg` is about to read. For a progressive AC scan, `nonzero` has a bit for
  // each coefficient of its component that an earlier scan set.
  JpegUnits(const jpeg_decompress_struct& jpeg, std::span<uint64_t> nonzero);

  // Begins a restart interval. `data` has no stuffed zeros, and the slack follows it.
  void Restart(std::span<const uint8_t> data);
  // False if the unit is illegal, or ends after the data.
  bool Skip(int64_t unit);

  size_t position_bits() const { return position_; }
  bool ran_out() const { return position_ > 8 * data_.size(); }
  bool zeros_end_blocks() const { return zeros_end_blocks_; }

 private:
  struct Code {
    uint8_t bits = 0;  // With the value that follows it. 0 for an illegal code.
    uint8_t symbol = 0;
  };

  class Table {
   public:
    // `counts` says how many codes have each length from 1 to 16.
    void Build(const uint8_t* counts, const uint8_t* symbols);
    Code Find(uint64_t next_bits) const;

   private:
    static constexpr int kWindow = 10;

    std::array<Code, 1 << kWindow> short_codes_ = {};
    std::array<int, 17> ends_ = {};     // The first code that is longer, at the top of 16 bits.
    std::array<int, 17> offsets_ = {};  // From a code of that length to its symbol.
    const uint8_t* symbols_ = nullptr;
  };

  struct Component {
    Table dc;
    Table ac;
    int max_dc = 0;
    int last_dc = 0;
  };

  uint64_t Peek(size_t position) const;  // At least 57 bits, at the top.
  int Take(int bits);
  bool SkipDc(Component& component);
  bool SkipAc(const Table& table);
  bool SkipFirstAc(const Table& table, uint64_t& nonzero);
  bool SkipRefinedAc(const Table& table, uint64_t& nonzero);

  const jpeg_decompress_struct& jpeg_;
  std::span<uint64_t> nonzero_;
  std::vector<Component> components_;
  bool zeros_end_blocks_ = true;

  std::span<const uint8_t> data_;
  size_t position_ = 0;
  int empty_blocks_ = 0;  // Those still to come of an end-of-band run.
};

}  // namespace convlane
