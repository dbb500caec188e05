#include "media/picture/jpeg_codes.h"

#include <algorithm>
#include <bitset>
#include <functional>
#include <vector>

#include "kernels/ops/arithmetic.h"

namespace convlane {
namespace {

using Skip = JpegSkip;

constexpr int kCoefficients = Skip::kCoefficients;
constexpr int kWindow = Skip::kWindow;
constexpr int kMaxDc = 1024;  // Eight times the mean of samples from -128 to 127.
// Enough for nearly every guess on photos to be right.
constexpr int kRunUpBits = 8 * 768;
constexpr int kLeastStretchBits = 1024;

Skip SkipOf(int symbol, int length, bool is_ac) {
  const auto zeros = static_cast<uint8_t>(symbol >> 4);
  const auto value_bits = static_cast<uint8_t>(symbol & 15);
  const auto bits = static_cast<uint8_t>(length + value_bits);
  if (!is_ac) return symbol <= 11 ? Skip{bits, 1, 1, value_bits} : Skip();
  if (symbol == 0) return {bits, kCoefficients, 0};
  if (symbol == 0xF0) return {bits, 16, 17};  // A run of zeros needs an end.
  const auto coefficients = static_cast<uint8_t>(zeros + 1);
  return value_bits > 0 && value_bits <= 10 ? Skip{bits, coefficients, coefficients} : Skip();
}

// Those of a JpegWalk.
class SkipTables {
 public:
  bool Build(const std::array<HuffmanTable, 4>& tables) {
    for (const HuffmanTable table : tables) {
      if (std::ranges::all_of(table.subspan(kWindow, 16 - kWindow), std::logical_not())) continue;
      int short_end = 0;
      for (int i = 0; i < kWindow; ++i) short_end += table[i] << (15 - i);
      // At most 256 long codes can begin here, unless the table leaves codes unused.
      first_long_ = std::clamp(short_end, 0xF000, first_long_);
    }
    skips_.resize(size_t{2} * Skip::kTables * size());
    lengths_.resize(size());
    for (size_t side = 0; side < 2; ++side) {
      Skip* dc = &skips_[side * Skip::kTables * size()];
      Skip* several = dc + size();
      Skip* one = several + size();
      if (!Fill(tables[2 * side], false, dc) || !Fill(tables[2 * side + 1], true, one))
        return false;
      for (int index = 0; index < size(); ++index) several[index] = Join(one, index);
    }
    return true;
  }

  int first_long() const { return first_long_; }
  std::span<const Skip> skips() const { return skips_; }

 private:
  int IndexOf(int bits) const { return Skip::IndexOf(bits, first_long_); }
  int size() const { return IndexOf(1 << 16); }

  bool Fill(HuffmanTable table, bool is_ac, Skip* skips) {
    int code = 0;  // At the top of 16 bits.
    auto symbol = table.begin() + 16;
    // Hardware has room for each legal symbol once, and would read a longer table differently.
    std::bitset<256> seen;
    for (int length = 1; length <= 16; ++length) {
      for (int i = 0; i < table[length - 1]; ++i) {
        const int next = code + (1 << (16 - length));
        if (next >= 1 << 16) return false;  // No code is all ones.
        const Skip skip = SkipOf(*symbol, length, is_ac);
        if (skip.room == Skip().room || seen[*symbol]) return false;
        seen.set(*symbol++);
        if (length > kWindow && code < first_long_) return false;
        std::fill(skips + IndexOf(code), skips + IndexOf(next), skip);
        std::fill(&lengths_[IndexOf(code)], &lengths_[IndexOf(next)], length);
        code = next;
      }
    }
    return true;
  }

  // As many AC codes as lie within the window.
  Skip Join(const Skip* one, int index) const {
    Skip joined = one[index];
    if (index >= IndexOf(first_long_)) return joined;
    while (joined.bits < kWindow && joined.room <= Skip::kMostJoined && joined.room > 0) {
      const int rest = IndexOf((index << (16 - kWindow + joined.bits)) & 0xFFFF);
      const Skip next = one[rest];
      if (joined.bits + lengths_[rest] > kWindow || joined.room + next.room > Skip::kMostJoined)
        break;
      joined.bits += next.bits;
      joined.coefficients += next.coefficients;
      joined.room = next.room == 0 ? 0 : joined.room + next.room;
    }
    return joined;
  }

  int first_long_ = 1 << 16;
  std::vector<Skip> skips_;
  std::vector<uint8_t> lengths_;  // Of the codes of the table that was filled last.
};

// Where an interval's last unit begins at the latest: its last byte is filled up.
int LastBit(const RestartInterval& interval) { return 8 * interval.end - 7; }

std::vector<JpegStretch> Cut(std::span<const RestartInterval> intervals) {
  const int most_bits =
      std::max(CeilDiv(8 * intervals.back().end, JpegWalk::kStretches), kLeastStretchBits);
  std::vector<JpegStretch> stretches;
  for (const RestartInterval& interval : intervals) {
    for (int begin = 8 * interval.begin; begin < LastBit(interval); begin += most_bits) {
      stretches.push_back({.run_up = std::max(begin - kRunUpBits, 8 * interval.begin),
                           .begin = begin,
                           .end = std::min(begin + most_bits, LastBit(interval))});
    }
  }
  return stretches;
}

// Takes the interval's stretches off the front of `guesses`. Nothing rests on a guess: a stretch is
// walked again unless it began exactly where the one before it stopped.
bool AddUp(const JpegWalk& walk, std::span<const JpegStretch>& guesses,
           const RestartInterval& interval, const std::array<int, 3>& max_dcs, int& bits_to_walk) {
  int position = 8 * interval.begin;
  int units = 0;
  std::array<int, 3> dcs = {};
  for (; !guesses.empty() && guesses[0].end <= LastBit(interval); guesses = guesses.subspan(1)) {
    const bool is_right = guesses[0].stop >= 0 && guesses[0].begin == position;
    if (!is_right) bits_to_walk -= std::max(guesses[0].end - position, 0);
    if (bits_to_walk < 0) return false;
    const JpegStretch stretch = is_right ? guesses[0] : walk.Walk(position, guesses[0].end);
    if (!stretch.is_legal) return false;
    for (size_t c = 0; c < dcs.size(); ++c) {
      const auto [last, least, most] = stretch.drifts[c];
      const int max_dc = std::min(max_dcs[c], kMaxDc);
      if (dcs[c] + least < -max_dc || dcs[c] + most > max_dc) return false;
      dcs[c] += last;
    }
    position = stretch.stop;
    units += stretch.units;
  }
  return units == interval.units && CeilDiv(position, 8) == interval.end;
}

}  // namespace

std::optional<JpegCodes> JpegCodes::Make(CodedScan scan) {
  SkipTables tables;
  if (!tables.Build(scan.tables)) return std::nullopt;
  const std::vector<JpegStretch> stretches = Cut(scan.intervals);
  JpegCodes codes;
  codes.sizes_ = {.first_long = tables.first_long(),
                  .bits = 8 * scan.intervals.back().end,
                  .luma_blocks = scan.luma_blocks,
                  .stretch_count = static_cast<int>(stretches.size())};
  codes.max_dcs_ = scan.max_dcs;
  codes.intervals_ = std::move(scan.intervals);

  static constexpr std::array<uint32_t, JpegWalk::kSlackWords> kSlack = {};
  const std::array<std::span<const std::byte>, 4> parts = {
      std::as_bytes(std::span(stretches)), std::as_bytes(tables.skips()), std::as_bytes(scan.data),
      std::as_bytes(std::span(kSlack))};
  for (const auto part : parts) codes.block_bytes_ += part.size();
  codes.block_ = std::shared_ptr<std::byte[]>(new std::byte[codes.block_bytes_]);
  std::byte* next = codes.block_.get();
  for (const auto part : parts) next = std::ranges::copy(part, next).out;
  return codes;
}

std::span<JpegStretch> JpegCodes::stretches() const {
  return {walk().stretches, static_cast<size_t>(sizes_.stretch_count)};
}

JpegWalk JpegCodes::WalkAt(std::byte* copy_of_block) const {
  JpegWalk walk = sizes_;
  walk.stretches = reinterpret_cast<JpegStretch*>(copy_of_block);
  walk.skips = reinterpret_cast<const Skip*>(walk.stretches + walk.stretch_count);
  walk.words =
      reinterpret_cast<const uint32_t*>(walk.skips + 2 * Skip::kTables * walk.table_size());
  return walk;
}

bool JpegCodes::HoldsItsUnits(int most_walked_bits) const {
  std::span<const JpegStretch> guesses = stretches();
  return std::ranges::all_of(intervals_, [&](const RestartInterval& interval) {
    return AddUp(walk(), guesses, interval, max_dcs_, most_walked_bits);
  });
}

}  // namespace convlane
