#include "media/picture/jpeg_units.h"

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <cstring>

// It needs <cstdio> first.
#include <jpeglib.h>

#include "media/picture/jpeg_data.h"

namespace convlane {
namespace {

constexpr int kLastCoefficient = DCTSIZE2 - 1;
constexpr int kSixteenZeros = 0xF0;

int ZerosOf(int symbol) { return symbol >> 4; }
int ValueBitsOf(int symbol) { return symbol & 15; }

// A bit for each coefficient from `first` to `last`.
uint64_t Band(int first, int last) {
  return first > last ? 0 : ~uint64_t{0} << first & ~uint64_t{0} >> (kLastCoefficient - last);
}

}  // namespace

// libjpeg has refused a table with more codes than its lengths have room for.
void JpegUnits::Table::Build(const uint8_t* counts, const uint8_t* symbols) {
  symbols_ = symbols;
  int code = 0;  // At the top of 16 bits.
  int index = 0;
  for (int length = 1; length <= 16; ++length) {
    offsets_[length] = index - (code >> (16 - length));
    for (int i = 0; i < counts[length - 1]; ++i, ++index, code += 1 << (16 - length)) {
      if (length > kWindow) continue;
      std::fill_n(&short_codes_[code >> (16 - kWindow)], 1 << (kWindow - length),
                  Code{static_cast<uint8_t>(length + ValueBitsOf(symbols[index])), symbols[index]});
    }
    ends_[length] = code;
  }
}

inline JpegUnits::Code JpegUnits::Table::Find(uint64_t next_bits) const {
  const Code found = short_codes_[next_bits >> (64 - kWindow)];
  if (found.bits != 0) [[likely]]
    return found;
  const auto code = static_cast<int>(next_bits >> 48);
  for (int length = kWindow + 1; length <= 16; ++length) {
    if (code >= ends_[length]) continue;
    const uint8_t symbol = symbols_[offsets_[length] + (code >> (16 - length))];
    return {static_cast<uint8_t>(length + ValueBitsOf(symbol)), symbol};
  }
  return {};
}

JpegUnits::JpegUnits(const jpeg_decompress_struct& jpeg, std::span<uint64_t> nonzero)
    : jpeg_(jpeg), nonzero_(nonzero), components_(jpeg.comps_in_scan) {
  const bool progressive = jpeg.progressive_mode != FALSE;
  for (int c = 0; c < jpeg.comps_in_scan; ++c) {
    const jpeg_component_info& info = *jpeg.cur_comp_info[c];
    Component& component = components_[c];
    if (!progressive || (jpeg.Ss == 0 && jpeg.Ah == 0)) {
      const JHUFF_TBL& dc = *jpeg.dc_huff_tbl_ptrs[info.dc_tbl_no];
      component.dc.Build(&dc.bits[1], dc.huffval);
      const int most = MaxDcSteps(info.quant_table->quantval[0]);
      component.max_dc = progressive ? (most >> jpeg.Al) + 1 : most;  // A shift rounds down.
    }
    if (!progressive || jpeg.Ss > 0) {
      const JHUFF_TBL& ac = *jpeg.ac_huff_tbl_ptrs[info.ac_tbl_no];
      component.ac.Build(&ac.bits[1], ac.huffval);
      zeros_end_blocks_ &= ac.huffval[0] == kJpegEndOfBlock;
    }
  }
}

void JpegUnits::Restart(std::span<const uint8_t> data) {
  data_ = data;
  position_ = 0;
  empty_blocks_ = 0;
  for (Component& component : components_) component.last_dc = 0;
}

bool JpegUnits::Skip(int64_t unit) {
  for (int block = 0; block < jpeg_.blocks_in_MCU; ++block) {
    Component& component = components_[jpeg_.MCU_membership[block]];
    bool is_legal = true;
    if (jpeg_.progressive_mode == FALSE) {
      is_legal = SkipDc(component) && SkipAc(component.ac);
    } else if (jpeg_.Ss > 0) {
      is_legal = jpeg_.Ah == 0 ? SkipFirstAc(component.ac, nonzero_[unit])
                               : SkipRefinedAc(component.ac, nonzero_[unit]);
    } else if (jpeg_.Ah == 0) {
      is_legal = SkipDc(component);
    } else {
      ++position_;  // One more bit of the DC value.
    }
    if (!is_legal || ran_out()) return false;
  }
  return true;
}

inline uint64_t JpegUnits::Peek(size_t position) const {
  uint64_t word = 0;
  std::memcpy(&word, data_.data() + position / 8, sizeof word);
  return __builtin_bswap64(word) << position % 8;
}

int JpegUnits::Take(int bits) {
  const auto value = static_cast<int>(Peek(position_) >> 32 >> (32 - bits));
  position_ += bits;
  return value;
}

inline bool JpegUnits::SkipDc(Component& component) {
  const Code code = component.dc.Find(Peek(position_));
  const int most = (1 << ValueBitsOf(code.symbol)) - 1;
  const int value = Take(code.bits) & most;
  component.last_dc += 2 * value < most ? value - most : value;
  return code.bits != 0 && std::abs(component.last_dc) <= component.max_dc;
}

inline bool JpegUnits::SkipAc(const Table& table) {
  size_t position = position_;
  int next = 1;
  Code code;
  // A load has room for two codes of up to 26 bits, or one of those and any other.
  for (uint64_t bits = 0, count = 0; next <= kLastCoefficient; ++count) {
    if (count % 2 == 0 || code.bits > 26) bits = Peek(position);
    code = table.Find(bits);
    bits <<= code.bits;
    position += code.bits;
    if (ValueBitsOf(code.symbol) == 0 && code.symbol != kSixteenZeros) break;
    next += ZerosOf(code.symbol) + 1;
  }
  position_ = position;
  return code.bits != 0 && (next <= kLastCoefficient + 1 || code.symbol == kSixteenZeros);
}

bool JpegUnits::SkipFirstAc(const Table& table, uint64_t& nonzero) {
  for (int next = jpeg_.Ss; empty_blocks_ == 0 && next <= jpeg_.Se; ++next) {
    const Code code = table.Find(Peek(position_));
    if (code.bits == 0) return false;
    position_ += code.bits;
    next += ZerosOf(code.symbol);
    if (ValueBitsOf(code.symbol) != 0) {
      if (next > jpeg_.Se) return false;
      nonzero |= uint64_t{1} << next;
    } else if (code.symbol != kSixteenZeros) {
      empty_blocks_ = (1 << ZerosOf(code.symbol)) + Take(ZerosOf(code.symbol));
    }
  }
  if (empty_blocks_ > 0) --empty_blocks_;
  return true;
}

// Runs count only the coefficients that are still zero. Each other one that is passed has a bit.
bool JpegUnits::SkipRefinedAc(const Table& table, uint64_t& nonzero) {
  int next = jpeg_.Ss;
  while (empty_blocks_ == 0 && next <= jpeg_.Se) {
    const Code code = table.Find(Peek(position_));
    const int value_bits = ValueBitsOf(code.symbol);
    if (code.bits == 0 || value_bits > 1) return false;
    position_ += code.bits;
    if (value_bits == 0 && code.symbol != kSixteenZeros) {
      empty_blocks_ = (1 << ZerosOf(code.symbol)) + Take(ZerosOf(code.symbol));
      break;
    }
    uint64_t zeros = ~nonzero & Band(next, jpeg_.Se);
    for (int i = 0; i < ZerosOf(code.symbol); ++i) zeros &= zeros - 1;
    if (zeros == 0 && value_bits != 0) return false;
    const int stop = std::min(std::countr_zero(zeros), jpeg_.Se);
    position_ += std::popcount(nonzero & Band(next, stop));
    nonzero |= static_cast<uint64_t>(value_bits) << stop;
    next = stop + 1;
  }
  if (empty_blocks_ == 0) return true;
  position_ += std::popcount(nonzero & Band(next, jpeg_.Se));
  --empty_blocks_;
  return true;
}

}  // namespace convlane
