// A code's place depends on the one before it, so one walk leaves a core mostly waiting. This cuts
// the scan into stretches and walks 32 at once, in vector lanes and without branches.
//
// A walk that starts at the wrong bit soon falls into step with the true one, which gives a guess
// at where each stretch's first unit begins. Nothing rests on the guess: a stretch is walked again
// unless it began exactly where the one before it stopped.
#include "kernels/picture/jpeg_codes.h"

#include <immintrin.h>

#include <algorithm>
#include <bit>
#include <bitset>
#include <cstdlib>
#include <functional>
#include <limits>
#include <vector>

#include "kernels/ops/arithmetic.h"

namespace convlane {
namespace {

using Ints = int32_t __attribute__((vector_size(32)));
using Words = uint32_t __attribute__((vector_size(32)));
using Shorts = int16_t __attribute__((vector_size(32)));

constexpr int kLanes = 8;
constexpr int kGroups = 4;  // Enough to hide the gathers' latency.
constexpr int kCoefficients = 64;
constexpr int kComponents = 3;
constexpr int kMaxDc = 1024;   // Eight times the mean of samples from -128 to 127.
constexpr int kSeenBits = 25;  // Of four bytes, from any bit of the first.

// What one or more whole codes, with their values' bits, take up. By default, an illegal code.
struct Skip {
  uint8_t bits = 1;
  uint8_t coefficients = kCoefficients;  // An end of block takes all that are left.
  uint8_t room = 255;                    // The coefficients that the block must have left.
  uint8_t dc_bits = 0;                   // The last of `bits` that are a DC difference.

  bool is_legal() const { return room != Skip().room; }
};

Skip SkipOf(int symbol, int length, bool is_ac) {
  const auto zeros = static_cast<uint8_t>(symbol >> 4);
  const auto value_bits = static_cast<uint8_t>(symbol & 15);
  const auto bits = static_cast<uint8_t>(length + value_bits);
  if (!is_ac) return symbol <= 11 && bits <= kSeenBits ? Skip{bits, 1, 1, value_bits} : Skip();
  if (symbol == 0) return {bits, kCoefficients, 0};
  if (symbol == 0xF0) return {bits, 16, 17};  // A run of zeros needs an end.
  const auto coefficients = static_cast<uint8_t>(zeros + 1);
  return value_bits > 0 && value_bits <= 10 ? Skip{bits, coefficients, coefficients} : Skip();
}

// For luma and then chroma: the Skips of a DC code, of several AC codes, and of one AC code.
class SkipTables {
 public:
  static constexpr int kKinds = 3;
  static constexpr int kWindow = 11;
  static constexpr int kMostJoined = 8;  // Coefficients.

  bool Build(const std::array<HuffmanTable, 4>& tables) {
    for (const HuffmanTable table : tables) {
      if (std::ranges::all_of(table.subspan(kWindow, 16 - kWindow), std::logical_not())) continue;
      int short_end = 0;
      for (int i = 0; i < kWindow; ++i) short_end += table[i] << (15 - i);
      // At most 256 long codes can begin here, unless the table leaves codes unused.
      first_long_ = std::clamp(short_end, 0xF000, first_long_);
    }
    skips_.resize(size_t{2} * kKinds * size());
    lengths_.resize(size());
    for (size_t side = 0; side < 2; ++side) {
      Skip* dc = &skips_[side * kKinds * size()];
      Skip* several = dc + size();
      Skip* one = several + size();
      if (!Fill(tables[2 * side], false, dc) || !Fill(tables[2 * side + 1], true, one))
        return false;
      for (int index = 0; index < size(); ++index) several[index] = Join(one, index);
    }
    return true;
  }

  // By the next 16 bits: their first kWindow, or all of them where the long codes are.
  template <class T>
  T IndexOf(T bits) const {
    const T by_window = bits >> (16 - kWindow);
    const T by_all = bits - (first_long_ - (first_long_ >> (16 - kWindow)));
    return by_window > by_all ? by_window : by_all;
  }
  int size() const { return IndexOf(1 << 16); }
  const Skip* data() const { return skips_.data(); }

 private:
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
        if (!skip.is_legal() || seen[*symbol]) return false;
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
    while (joined.bits < kWindow && joined.room <= kMostJoined && joined.room > 0) {
      const int rest = IndexOf((index << (16 - kWindow + joined.bits)) & 0xFFFF);
      const Skip next = one[rest];
      if (joined.bits + lengths_[rest] > kWindow || joined.room + next.room > kMostJoined) break;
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

// A component's DC value, which is coded as differences, relative to where a walk began.
template <class T>
struct Drift {
  T last = {};
  T least = {};
  T most = {};
};

// Whole units, from the bit `begin` to the first that ends at `end` or later.
struct Stretch {
  int begin = 0;
  int end = 0;
  // What a walk found.
  int stop = 0;
  int units = 0;
  bool is_legal = false;
  std::array<Drift<int16_t>, kComponents> drifts;
};

// Eight walks.
struct Lanes {
  static constexpr int kIdle = std::numeric_limits<int>::max();

  Ints is_luma() const { return blocks_left > 1; }  // -1 where a comparison holds.

  Ints position = {};
  Ints end = Ints{} + kIdle;
  Ints coefficient = {};
  Ints blocks_left = {};  // In the unit, after this one.
  Ints units = {};
  Ints most_room = {};
  // A sum passes kMaxDc, and is noted for it, before it can wrap.
  Drift<Shorts> luma;    // In each lane's low half.
  Drift<Shorts> chroma;  // Cr in the low half, and Cb in the high one.
  std::array<Stretch*, kLanes> stretches = {};
};

template <int kScale>
Words Gather(const void* base, Ints indices) {
  return std::bit_cast<Words>(_mm256_i32gather_epi32(static_cast<const int*>(base),
                                                     std::bit_cast<__m256i>(indices), kScale));
}

void Add(Drift<Shorts>& drift, Shorts differences) {
  const Shorts last = drift.last + differences;
  const Shorts least = drift.least;
  const Shorts most = drift.most;
  drift = {last, last < least ? last : least, last > most ? last : most};
}

class Walker {
 public:
  Walker(const CodedScan& scan, const SkipTables& tables) : scan_(scan), tables_(tables) {
    for (const RestartInterval& interval : scan.intervals) {
      rounds_left_ += int64_t{kRoundsPerBlock} * interval.units * (scan.luma_blocks + 2);
    }
  }

  // Returns false if it gives up.
  bool Walk(std::span<Stretch* const> stretches) {
    waiting_ = stretches;
    std::array<Lanes, kGroups> groups;
    for (Lanes& lanes : groups) {
      for (int lane = 0; lane < kLanes; ++lane) StartNext(lanes, lane);
    }
    while (busy_ > 0) {
      if (--rounds_left_ < 0) return false;
      // Stage by stage, for a core cannot look far enough ahead to overlap whole steps.
      std::array<Words, kGroups> bits;
      std::array<Ints, kGroups> skips;
      uint32_t done = 0;
#pragma GCC unroll kGroups
      for (int g = 0; g < kGroups; ++g) bits[g] = Peek(groups[g]);
#pragma GCC unroll kGroups
      for (int g = 0; g < kGroups; ++g) skips[g] = LookUp(groups[g], bits[g]);
#pragma GCC unroll kGroups
      for (int g = 0; g < kGroups; ++g) done |= Take(groups[g], bits[g], skips[g]) << g * kLanes;
      for (; done != 0; done &= done - 1) {
        const auto [g, lane] = std::div(std::countr_zero(done), kLanes);
        Finish(groups[g], lane);
        StartNext(groups[g], lane);
      }
    }
    return true;
  }

 private:
  // Twice what noise takes, or a flat picture on which every guess fails.
  static constexpr int kRoundsPerBlock = 4;

  Words Peek(const Lanes& lanes) const {
    const __m256i swap_bytes =
        _mm256_broadcastsi128_si256(_mm_set_epi32(0x0C0D0E0F, 0x08090A0B, 0x04050607, 0x00010203));
    const auto word = std::bit_cast<__m256i>(Gather<1>(scan_.data, lanes.position >> 3));
    return std::bit_cast<Words>(_mm256_shuffle_epi8(word, swap_bytes)) << (lanes.position & 7);
  }

  Ints LookUp(const Lanes& lanes, Words bits) const {
    const int size = tables_.size();
    const Ints table = (~lanes.is_luma() & (SkipTables::kKinds * size)) +
                       ((lanes.coefficient > 0) & size) +
                       ((lanes.coefficient > kCoefficients - 1 - SkipTables::kMostJoined) & size);
    return std::bit_cast<Ints>(Gather<sizeof(Skip)>(
        tables_.data(), table + tables_.IndexOf(std::bit_cast<Ints>(bits >> 16))));
  }

  // Returns a bit for each lane that has finished.
  [[gnu::always_inline]] uint32_t Take(Lanes& lanes, Words bits, Ints skip) const {
    const Ints count = skip & 255;
    const Ints position = lanes.position + count;
    lanes.position = position < past_end_ ? position : past_end_;
    const Ints room = lanes.coefficient + (skip >> 16 & 255);
    const Ints most_room = lanes.most_room;
    lanes.most_room = room > most_room ? room : most_room;

    const Ints most = ((Ints{} + 1) << (skip >> 24)) - 1;
    const Ints value = std::bit_cast<Ints>(bits >> (32 - count)) & most;
    const Ints difference = (value - ((most > 2 * value) & most)) & 0xFFFF;
    Add(lanes.luma, std::bit_cast<Shorts>(difference & lanes.is_luma()));
    Add(lanes.chroma,
        std::bit_cast<Shorts>(_mm256_sllv_epi32(  // 0 from a shift of 32 on.
            std::bit_cast<__m256i>(difference), std::bit_cast<__m256i>(lanes.blocks_left << 4))));

    const Ints coefficient = lanes.coefficient + (skip >> 8 & 255);
    const Ints ends_block = coefficient > kCoefficients - 1;
    lanes.coefficient = coefficient & ~ends_block;
    const Ints blocks_left = lanes.blocks_left + ends_block;
    const Ints ends_unit = blocks_left >> 31;
    lanes.blocks_left = blocks_left + (ends_unit & unit_blocks_);
    lanes.units -= ends_unit;
    return _mm256_movemask_ps(std::bit_cast<__m256>(ends_unit & ~(lanes.end > lanes.position)));
  }

  void StartNext(Lanes& lanes, int lane) {
    lanes.end[lane] = Lanes::kIdle;
    // The unit before a stretch may already have reached its end.
    for (; !waiting_.empty() && waiting_[0]->begin >= waiting_[0]->end;
         waiting_ = waiting_.subspan(1)) {
      Stretch& empty = *waiting_[0];
      empty = {.begin = empty.begin, .end = empty.end, .stop = empty.begin, .is_legal = true};
    }
    if (waiting_.empty()) return;
    Stretch* stretch = lanes.stretches[lane] = waiting_[0];
    waiting_ = waiting_.subspan(1);
    ++busy_;
    lanes.position[lane] = stretch->begin;
    lanes.end[lane] = stretch->end;
    lanes.blocks_left[lane] = unit_blocks_ - 1;
    lanes.coefficient[lane] = lanes.units[lane] = lanes.most_room[lane] = 0;
    for (Drift<Shorts>* drift : {&lanes.luma, &lanes.chroma}) {
      for (const int half : {2 * lane, 2 * lane + 1}) {
        drift->last[half] = drift->least[half] = drift->most[half] = 0;
      }
    }
  }

  void Finish(Lanes& lanes, int lane) {
    --busy_;
    Stretch& stretch = *lanes.stretches[lane];
    stretch.stop = lanes.position[lane];
    stretch.units = lanes.units[lane];
    stretch.is_legal = lanes.most_room[lane] <= kCoefficients;
    const auto of = [](const Drift<Shorts>& drift, int half) {
      return Drift<int16_t>{drift.last[half], drift.least[half], drift.most[half]};
    };
    stretch.drifts = {of(lanes.luma, 2 * lane), of(lanes.chroma, 2 * lane + 1),
                      of(lanes.chroma, 2 * lane)};
  }

  const CodedScan& scan_;
  const SkipTables& tables_;
  const int unit_blocks_ = scan_.luma_blocks + 2;
  const int past_end_ = 8 * scan_.intervals.back().end + 1;  // Walks go no further.
  int64_t rounds_left_ = 1 << 15;                            // A small file keeps few lanes busy.
  std::span<Stretch* const> waiting_;
  int busy_ = 0;  // Lanes.
};

// Enough for nearly every guess on photos to be right.
constexpr int kRunUpBits = 8 * 768;

std::vector<Stretch> Cut(std::span<const RestartInterval> intervals) {
  const int most_bits = std::max(CeilDiv(8 * intervals.back().end, kGroups * kLanes), kRunUpBits);
  std::vector<Stretch> stretches;
  stretches.reserve(intervals.size() + size_t{kGroups} * kLanes);
  for (const RestartInterval& interval : intervals) {
    const int last_end = 8 * interval.end - 7;  // The last byte is filled up.
    for (int begin = 8 * interval.begin; begin < last_end; begin += most_bits) {
      stretches.push_back({.begin = begin, .end = std::min(begin + most_bits, last_end)});
    }
  }
  return stretches;
}

std::vector<Stretch*> Addresses(std::vector<Stretch>& stretches) {
  std::vector<Stretch*> addresses;
  addresses.reserve(stretches.size());
  for (Stretch& stretch : stretches) addresses.push_back(&stretch);
  return addresses;
}

// In a flat area one short unit repeats, and a walk that is out of step stays so. There, where a
// stretch will stop is better guessed from the one before it.
void Follow(const Stretch& before, Stretch& stretch) {
  constexpr int kMostFlatBits = 64;
  stretch.begin = before.stop;
  if (before.units <= 0) return;
  const auto [unit_bits, rest] = std::div(before.stop - before.begin, before.units);
  if (rest != 0 || unit_bits <= 0 || unit_bits > kMostFlatBits) return;
  stretch.units = CeilDiv(stretch.end - stretch.begin, unit_bits);
  stretch.stop = stretch.begin + stretch.units * unit_bits;
}

// Walks until, within each interval, every stretch begins where the one before it stops.
bool WalkEndToEnd(Walker& walker, std::vector<Stretch>& stretches) {
  std::vector<Stretch*> followers;
  std::vector<Stretch> run_ups;
  for (size_t i = 1; i < stretches.size(); ++i) {
    const int begin = stretches[i].begin;
    if (begin != stretches[i - 1].end) continue;
    followers.push_back(&stretches[i]);
    run_ups.push_back({.begin = begin - kRunUpBits, .end = begin});
  }
  if (!walker.Walk(Addresses(run_ups))) return false;
  for (size_t i = 0; i < followers.size(); ++i) followers[i]->begin = run_ups[i].stop;

  for (std::vector<Stretch*> waiting = Addresses(stretches); !waiting.empty();) {
    if (!walker.Walk(waiting)) return false;
    waiting.clear();
    for (Stretch* follower : followers) {
      if (follower->begin == follower[-1].stop) continue;
      Follow(follower[-1], *follower);
      waiting.push_back(follower);
    }
  }
  return true;
}

bool AddUp(std::span<const Stretch> stretches, const RestartInterval& interval) {
  int units = 0;
  std::array<int, kComponents> dcs = {};
  for (const Stretch& stretch : stretches) {
    if (!stretch.is_legal) return false;
    for (int c = 0; c < kComponents; ++c) {
      const auto [last, least, most] = stretch.drifts[c];
      if (dcs[c] + least < -kMaxDc || dcs[c] + most > kMaxDc) return false;
      dcs[c] += last;
    }
    units += stretch.units;
  }
  return units == interval.units && CeilDiv(stretches.back().stop, 8) == interval.end;
}

}  // namespace

bool HoldsItsUnits(const CodedScan& scan) {
  SkipTables tables;
  if (!tables.Build(scan.tables)) return false;
  Walker walker(scan, tables);
  std::vector<Stretch> stretches = Cut(scan.intervals);
  if (!WalkEndToEnd(walker, stretches)) return false;
  auto next = stretches.begin();
  return std::ranges::all_of(scan.intervals, [&](const RestartInterval& interval) {
    const auto first = next;
    while (next != stretches.end() && next->end <= 8 * interval.end) ++next;
    return AddUp({first, next}, interval);
  });
}

}  // namespace convlane
