#include "kernels/picture/jpeg_scan.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <numeric>
#include <vector>

#include "kernels/ops/arithmetic.h"

namespace convlane {
namespace {

using Bytes = std::span<const uint8_t>;

enum Marker : uint8_t {
  kBaselineFrame = 0xC0,
  kHuffmanTables = 0xC4,
  kFirstRestart = 0xD0,
  kStartOfImage = 0xD8,
  kEndOfImage = 0xD9,
  kStartOfScan = 0xDA,
  kQuantisationTables = 0xDB,
  kRestartInterval = 0xDD,
  kFirstApplication = 0xE0,
  kAdobe = 0xEE,
  kLastApplication = 0xEF,
  kComment = 0xFE,
};

constexpr int kCoefficients = 64;
constexpr int kComponents = 3;
constexpr int kMaxDc = 1024;  // Eight times the mean of samples from -128 to 127.
// More than the longest block, and the reader's look-ahead.
constexpr int kSlackBytes = 256;

int BigEndian16(Bytes bytes) { return bytes[0] << 8 | bytes[1]; }

// What one or more whole codes, with their values' bits, take up.
struct alignas(4) Skip {
  static constexpr uint8_t kUnknown = 255;

  uint8_t bits = 0;
  uint8_t coefficients = kUnknown;  // An end of block counts as one.
  bool ends_block = false;
  uint8_t value_bits = 0;  // Of the last code.
};

// Its functions take the next bits at the top of a word.
class HuffmanTable {
 public:
  // `counts` has the number of codes of each length from 1 to 16.
  bool Build(Bytes counts, Bytes symbols, bool is_ac) {
    uint32_t code = 0;  // At the top of 16 bits.
    auto symbol = symbols.begin();
    // Hardware has room for each legal symbol once, and would read a longer table differently.
    std::bitset<256> seen;
    for (int length = 1; length <= 16; ++length) {
      for (int i = 0; i < counts[length - 1]; ++i) {
        const uint32_t next = code + (1U << (16 - length));
        if (next >= 1U << 16) return false;  // No code is all ones.
        const Skip skip = SkipOf(*symbol, length, is_ac);
        if (skip.coefficients == Skip::kUnknown || seen[*symbol]) return false;
        seen.set(*symbol++);
        if (length > kWindow) long_codes_.push_back({next, skip});
        for (uint32_t at = code; at < next && length <= kWindow; at += 1 << (16 - kWindow)) {
          one_[at >> (16 - kWindow)] = skip;
          lengths_[at >> (16 - kWindow)] = length;
        }
        code = next;
      }
    }
    for (uint32_t window = 0; window < kEntries && is_ac; ++window) several_[window] = Join(window);
    return true;
  }

  Skip One(uint64_t bits) const {
    if (lengths_[bits >> (64 - kWindow)] != 0) return one_[bits >> (64 - kWindow)];
    const auto found = std::ranges::upper_bound(long_codes_, bits >> 48, {}, &LongCode::end);
    return found == long_codes_.end() ? Skip() : found->skip;
  }
  // As many AC codes as begin and end within the window.
  Skip Several(uint64_t bits) const { return several_[bits >> (64 - kWindow)]; }

 private:
  static constexpr int kWindow = 11;
  static constexpr uint32_t kEntries = 1 << kWindow;

  struct LongCode {
    uint64_t end;
    Skip skip;
  };

  static Skip SkipOf(int symbol, int length, bool is_ac) {
    const int zeros = symbol >> 4;
    const int value_bits = symbol & 15;
    const bool is_legal =
        is_ac ? value_bits <= 10 && (value_bits > 0 || zeros == 0 || zeros == 15) : symbol <= 11;
    if (!is_legal) return {};
    return {static_cast<uint8_t>(length + value_bits), static_cast<uint8_t>(zeros + 1),
            is_ac && symbol == 0, static_cast<uint8_t>(value_bits)};
  }

  Skip Join(uint32_t window) const {
    Skip joined = one_[window];
    while (joined.bits < kWindow && !joined.ends_block) {
      const uint32_t rest = (window << joined.bits) % kEntries;
      const Skip next = one_[rest];
      if (joined.bits + lengths_[rest] > kWindow) break;
      if (joined.coefficients + next.coefficients >= kCoefficients) break;
      joined.bits += next.bits;
      joined.coefficients += next.coefficients;
      joined.ends_block = next.ends_block;
      joined.value_bits = next.value_bits;
    }
    return joined;
  }

  std::array<Skip, kEntries> one_;
  std::array<Skip, kEntries> several_;
  std::array<uint8_t, kEntries> lengths_ = {};
  std::vector<LongCode> long_codes_;
};

class BitReader {
 public:
  explicit BitReader(const uint8_t* data) : start_(data), next_(data) { Drop(0); }

  uint64_t Peek() const { return bits_; }  // At least 29 bits, at the top.
  // At most 27. It refills first, so that the load does not wait for the table that gives `count`.
  void Drop(unsigned count) {
    uint64_t word = 0;
    std::memcpy(&word, next_, sizeof(word));
    bits_ = (bits_ | __builtin_bswap64(word) >> count_) << count;
    next_ += (63 - count_) >> 3;
    count_ = (count_ | 56) - count;
  }
  int64_t position() const { return (next_ - start_) * 8 - count_; }

 private:
  const uint8_t* start_;
  const uint8_t* next_;
  uint64_t bits_ = 0;
  unsigned count_ = 0;
};

struct BlockTables {
  const HuffmanTable* dc;
  const HuffmanTable* ac;
  int component;
};

// The signed value that follows the code at the top of `bits`.
int ValueOf(uint64_t bits, Skip code) {
  const int most = (1 << code.value_bits) - 1;
  const int value = static_cast<int>(bits >> (64 - code.bits)) & most;
  return 2 * value > most ? value : value - most;
}

// Whether the first `bytes` of `data`, which has slack after them, are exactly `units` units.
bool HoldsUnits(const uint8_t* data, int64_t bytes, int64_t units,
                std::span<const BlockTables> unit) {
  BitReader reader(data);
  std::array<int, kComponents> dcs = {};
  for (; units > 0; --units) {
    for (const auto [dc, ac, component] : unit) {
      Skip skip = dc->One(reader.Peek());
      if (skip.coefficients == Skip::kUnknown) return false;
      dcs[component] += ValueOf(reader.Peek(), skip);
      if (std::abs(dcs[component]) > kMaxDc) return false;
      reader.Drop(skip.bits);
      for (int done = 1; done < kCoefficients && !skip.ends_block; done += skip.coefficients) {
        const uint64_t bits = reader.Peek();
        skip = ac->Several(bits);
        if (done + skip.coefficients > kCoefficients) [[unlikely]] {
          skip = ac->One(bits);
          if (done + skip.coefficients > kCoefficients) return false;
        }
        reader.Drop(skip.bits);
      }
      if (!skip.ends_block && skip.value_bits == 0) return false;  // A run of zeros needs an end.
      if (reader.position() > bytes * 8) return false;
    }
  }
  return CeilDiv(reader.position(), 8) == bytes;
}

// Moves the bytes before the next marker to `data`, without the zeros that follow each 0xFF.
// Returns that marker, or 0 if there is none.
int TakeCodedData(Bytes& rest, std::vector<uint8_t>& data) {
  data.clear();
  while (true) {
    const auto* found = static_cast<const uint8_t*>(std::memchr(rest.data(), 0xFF, rest.size()));
    if (found == nullptr || found == &rest.back()) return 0;
    data.insert(data.end(), rest.data(), found + (found[1] == 0 ? 1 : 0));
    rest = rest.subspan(found + 2 - rest.data());
    if (found[1] != 0) return found[1];
  }
}

class Walker {
 public:
  // Takes what it reads off the front of `rest`.
  bool Walk(Bytes& rest) {
    if (rest.size() < 2 || BigEndian16(rest) != (0xFF00 | kStartOfImage)) return false;
    rest = rest.subspan(2);
    while (rest.size() >= 4 && rest[0] == 0xFF) {
      const int marker = rest[1];
      const size_t length = BigEndian16(rest.subspan(2));
      if (length < 2 || 2 + length > rest.size()) return false;
      const Bytes body = rest.subspan(4, length - 2);
      rest = rest.subspan(2 + length);
      if (marker == kStartOfScan) return ReadScanHeader(body) && WalkScan(rest);
      if (!ReadSegment(marker, body)) return false;
    }
    return false;
  }

 private:
  bool ReadSegment(int marker, Bytes body) {
    switch (marker) {
      case kBaselineFrame:
        return frame_.empty() && ReadFrame(body);
      case kHuffmanTables:
        return ReadHuffmanTables(body);
      case kQuantisationTables:
        for (; body.size() > kCoefficients && body[0] < 4; body = body.subspan(1 + kCoefficients)) {
          has_quantisation_[body[0]] = true;
        }
        return body.empty();
      case kRestartInterval:
        if (body.size() != 2) return false;
        restart_interval_ = BigEndian16(body);
        return true;
      case kAdobe:
        return body.size() >= 12 && body[11] == 1;  // Its colour transform is YCbCr.
      default:
        return marker == kComment || (marker >= kFirstApplication && marker <= kLastApplication);
    }
  }

  // Precision, height, width, and then each component's id, sampling and quantisation table.
  bool ReadFrame(Bytes body) {
    if (body.size() != 6 + 3 * kComponents || body[0] != 8 || body[5] != kComponents) return false;
    frame_ = body.subspan(6);
    const int luma = frame_[1];
    if (luma != 0x11 && luma != 0x21 && luma != 0x22) return false;
    if (frame_[4] != 0x11 || frame_[7] != 0x11) return false;
    // Other ids, such as R, G and B, name another colour space.
    if (frame_[0] > 1 || frame_[3] != frame_[0] + 1 || frame_[6] != frame_[0] + 2) return false;
    luma_blocks_ = (luma >> 4) * (luma & 15);
    units_ = int64_t{CeilDiv(BigEndian16(body.subspan(1)), 8 * (luma & 15))} *
             CeilDiv(BigEndian16(body.subspan(3)), 8 * (luma >> 4));
    return units_ > 0;
  }

  bool ReadHuffmanTables(Bytes body) {
    while (body.size() >= 17 && (body[0] & ~0x11) == 0) {
      const Bytes counts = body.subspan(1, 16);
      const size_t symbols = std::reduce(counts.begin(), counts.end(), size_t{0});
      const bool is_ac = body[0] >> 4 != 0;
      std::unique_ptr<HuffmanTable>& table = (is_ac ? ac_ : dc_)[body[0] & 1];
      if (table || symbols > 256 || 17 + symbols > body.size()) return false;
      table = std::make_unique<HuffmanTable>();
      if (!table->Build(counts, body.subspan(17, symbols), is_ac)) return false;
      body = body.subspan(17 + symbols);
    }
    return body.empty();
  }

  // Each component's id and Huffman tables, and then the coefficients and bits that it holds.
  bool ReadScanHeader(Bytes body) {
    if (frame_.empty() || body.size() != 4 + 2 * kComponents || body[0] != kComponents)
      return false;
    for (int c = 0; c < kComponents; ++c) {
      const int table = c == 0 ? 0 : 1;  // As encoders assign them, and hardware may assume.
      const int quantisation = frame_[3 * c + 2];
      if (body[1 + 2 * c] != frame_[3 * c] || body[2 + 2 * c] != table * 0x11) return false;
      if (quantisation >= 4 || !has_quantisation_[quantisation]) return false;
      const BlockTables block{dc_[table].get(), ac_[table].get(), c};
      if (block.dc == nullptr || block.ac == nullptr) return false;
      unit_.insert(unit_.end(), c == 0 ? luma_blocks_ : 1, block);
    }
    return body[7] == 0 && body[8] == kCoefficients - 1 && body[9] == 0;
  }

  bool WalkScan(Bytes& rest) const {
    const int64_t interval = restart_interval_ > 0 ? restart_interval_ : units_;
    std::vector<uint8_t> data;
    data.reserve(rest.size() + kSlackBytes);
    for (int64_t first = 0; first < units_; first += interval) {
      const bool is_last = first + interval >= units_;
      const int64_t expected = is_last ? int{kEndOfImage} : kFirstRestart + first / interval % 8;
      if (TakeCodedData(rest, data) != expected) return false;
      const int64_t bytes = std::ssize(data);
      data.resize(bytes + kSlackBytes);
      if (!HoldsUnits(data.data(), bytes, std::min(interval, units_ - first), unit_)) return false;
    }
    return true;
  }

  Bytes frame_;  // The components.
  int luma_blocks_ = 0;
  int64_t units_ = 0;
  int restart_interval_ = 0;
  std::array<bool, 4> has_quantisation_ = {};
  std::array<std::unique_ptr<HuffmanTable>, 2> dc_;
  std::array<std::unique_ptr<HuffmanTable>, 2> ac_;
  std::vector<BlockTables> unit_;  // The blocks of a minimum coded unit.
};

}  // namespace

std::optional<std::span<const std::byte>> IntactBaselineJpeg(std::span<const std::byte> file) {
  Bytes rest(reinterpret_cast<const uint8_t*>(file.data()), file.size());
  if (!Walker().Walk(rest)) return std::nullopt;
  return file.first(file.size() - rest.size());
}

}  // namespace convlane
