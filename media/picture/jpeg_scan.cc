#include "media/picture/jpeg_scan.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <numeric>
#include <vector>

#include "kernels/ops/arithmetic.h"
#include "media/picture/jpeg_codes.h"
#include "media/picture/jpeg_data.h"
#include "media/picture/picture.h"

namespace convlane {
namespace {

using Bytes = std::span<const uint8_t>;

enum Marker : uint8_t {
  kBaselineFrame = 0xC0,
  kHuffmanTables = 0xC4,
  kQuantisationTables = 0xDB,
  kRestartInterval = 0xDD,
  kFirstApplication = 0xE0,
  kAdobe = 0xEE,
  kLastApplication = 0xEF,
  kComment = 0xFE,
};

constexpr int kCoefficients = 64;
constexpr int kComponents = 3;

int BigEndian16(Bytes bytes) { return bytes[0] << 8 | bytes[1]; }

class ScanReader {
 public:
  // Takes what it reads off the front of `rest`.
  std::optional<JpegCodes> Read(Bytes& rest) {
    return ReadHeaders(rest) ? ReadScan(rest) : std::nullopt;
  }

 private:
  bool ReadHeaders(Bytes& rest) {
    if (rest.size() < 2 || BigEndian16(rest) != (0xFF00 | kJpegStartOfImage)) return false;
    rest = rest.subspan(2);
    while (rest.size() >= 4 && rest[0] == 0xFF) {
      const int marker = rest[1];
      const size_t length = BigEndian16(rest.subspan(2));
      if (length < 2 || 2 + length > rest.size()) return false;
      const Bytes body = rest.subspan(4, length - 2);
      rest = rest.subspan(2 + length);
      if (marker == kJpegStartOfScan) return ReadScanHeader(body);
      if (!ReadSegment(marker, body)) return false;
    }
    return false;
  }

  bool ReadSegment(int marker, Bytes body) {
    switch (marker) {
      case kBaselineFrame:
        return frame_.empty() && ReadFrame(body);
      case kHuffmanTables:
        return ReadHuffmanTables(body);
      case kQuantisationTables:
        for (; body.size() > kCoefficients && body[0] < 4; body = body.subspan(1 + kCoefficients)) {
          dc_steps_[body[0]] = body[1];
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
    units_ = CeilDiv(BigEndian16(body.subspan(1)), 8 * (luma & 15)) *
             CeilDiv(BigEndian16(body.subspan(3)), 8 * (luma >> 4));
    return units_ > 0;
  }

  bool ReadHuffmanTables(Bytes body) {
    while (body.size() >= 17 && (body[0] & ~0x11) == 0) {
      const Bytes counts = body.subspan(1, 16);
      const size_t symbols = std::reduce(counts.begin(), counts.end(), size_t{0});
      HuffmanTable& table = tables_[2 * (body[0] & 1) + (body[0] >> 4)];
      if (!table.empty() || symbols > 256 || 17 + symbols > body.size()) return false;
      table = body.subspan(1, 16 + symbols);
      body = body.subspan(17 + symbols);
    }
    return body.empty();
  }

  // Each component's id and Huffman tables, and then the coefficients and bits that it holds.
  bool ReadScanHeader(Bytes body) const {
    if (frame_.empty() || body.size() != 4 + 2 * kComponents || body[0] != kComponents)
      return false;
    for (int c = 0; c < kComponents; ++c) {
      const int table = c == 0 ? 0 : 1;  // As encoders assign them, and hardware may assume.
      const int quantisation = frame_[3 * c + 2];
      if (body[1 + 2 * c] != frame_[3 * c] || body[2 + 2 * c] != table * 0x11) return false;
      if (quantisation >= 4 || dc_steps_[quantisation] == 0) return false;
    }
    return body[7] == 0 && body[8] == kCoefficients - 1 && body[9] == 0 &&
           std::ranges::none_of(tables_, &HuffmanTable::empty);
  }

  std::optional<JpegCodes> ReadScan(Bytes& rest) const {
    if (rest.size() > CodedScan::kMaxBytes) return std::nullopt;
    const auto room = std::make_unique_for_overwrite<uint8_t[]>(rest.size());
    uint8_t* const data = room.get();
    uint8_t* next = data;
    const auto taken = [&] { return static_cast<int>(next - data); };
    std::vector<RestartInterval> intervals;
    const int interval = restart_interval_ > 0 ? restart_interval_ : units_;
    for (int first = 0; first < units_; first += interval) {
      const bool is_last = first + interval >= units_;
      const int expected = is_last ? kJpegEndOfImage : kJpegFirstRestart + first / interval % 8;
      const int begin = taken();
      if (TakeCodedData(rest, next) != expected) return std::nullopt;
      intervals.push_back({begin, taken(), std::min(interval, units_ - first)});
    }
    if (!ZerosEndBlocks() && HasZeroedStretch({data, next})) return std::nullopt;
    std::array<int, kComponents> max_dcs;
    for (int c = 0; c < kComponents; ++c) max_dcs[c] = MaxDcSteps(dc_steps_[frame_[3 * c + 2]]);
    return JpegCodes::Make({tables_, luma_blocks_, max_dcs, {data, next}, std::move(intervals)});
  }

  // A table's first symbol has the code of zeros.
  bool ZerosEndBlocks() const {
    return std::ranges::all_of(std::array{tables_[1], tables_[3]}, [](HuffmanTable ac) {
      return ac.size() > 16 && ac[16] == kJpegEndOfBlock;
    });
  }

  Bytes frame_;  // The components.
  int luma_blocks_ = 0;
  int units_ = 0;
  int restart_interval_ = 0;
  std::array<int, 4> dc_steps_ = {};  // Of each quantisation table.
  std::array<HuffmanTable, 4> tables_;
};

// The segments in which libjpeg writes them.
std::vector<std::byte> StandardTables() {
  Tensor pixel(TensorType::Make(DType::kUint8, {1, 1, kComponents}).value());
  std::ranges::fill(pixel.mutable_bytes(), std::byte{0});
  const std::vector<std::byte> file = EncodePicture(pixel, PictureFormat::kJpeg).value();
  const auto find = [&](uint8_t marker) {
    return std::ranges::search(file, std::array{std::byte{0xFF}, std::byte{marker}}).begin();
  };
  return {find(kHuffmanTables), find(kJpegStartOfScan)};
}

}  // namespace

std::optional<BaselineJpeg> ReadBaselineJpeg(std::span<const std::byte> file) {
  Bytes rest(reinterpret_cast<const uint8_t*>(file.data()), file.size());
  std::optional<JpegCodes> codes = ScanReader().Read(rest);
  if (!codes) return std::nullopt;
  return BaselineJpeg{file.first(file.size() - rest.size()), *std::move(codes)};
}

std::vector<std::byte> WithStandardTables(std::span<const std::byte> jpeg) {
  static const std::vector<std::byte> kTables = StandardTables();
  std::vector<std::byte> whole;
  whole.reserve(jpeg.size() + kTables.size());
  for (const auto part : {jpeg.first(2), std::span(kTables), jpeg.subspan(2)}) {
    whole.insert(whole.end(), part.begin(), part.end());
  }
  return whole;
}

}  // namespace convlane
