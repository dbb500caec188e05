// BMP: rows of palette indices or of colours, plain or in runs. conda-forge's small libraries
// refuse files as editors save them, and the others would bring a whole graphics stack.
#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "absl/status/status_macros.h"
#include "kernels/ops/arithmetic.h"
#include "kernels/ops/errors.h"
#include "media/picture/codec.h"

namespace convlane {
namespace {

using Bytes = std::span<const uint8_t>;
using Rgb = std::array<uint8_t, 3>;

constexpr PictureFormat kFormat = PictureFormat::kBmp;
constexpr size_t kFileHeaderBytes = 14;
constexpr size_t kCoreHeaderBytes = 12;  // OS/2's, with sizes of 16 bits.
constexpr size_t kInfoHeaderBytes = 40;

enum Compression : uint8_t { kPlain, kRuns8, kRuns4, kBitFields, kAlphaBitFields = 6 };

// Zero past the end.
uint32_t LittleEndian(Bytes bytes, size_t offset, size_t size) {
  uint32_t value = 0;
  if (offset + size <= bytes.size()) std::memcpy(&value, &bytes[offset], size);
  return value;
}

struct Bitmap {
  PictureInfo info{.format = kFormat};
  bool is_top_down = false;
  int bits = 0;  // Of a pixel.
  bool has_runs = false;
  std::array<uint32_t, 3> masks = {};  // Red, green and blue.
  std::array<Rgb, 256> palette = {};   // Black where the file has no entry.
  Bytes data;

  size_t used_row_bytes() const { return CeilDiv(int64_t{info.width} * bits, int64_t{8}); }
  size_t row_stride_bytes() const { return RoundUp(used_row_bytes(), size_t{4}); }

  uint8_t* Row(std::byte* pixels, int64_t stored_row) const {
    const int64_t y = is_top_down ? stored_row : info.height - 1 - stored_row;
    return reinterpret_cast<uint8_t*>(pixels + y * RowBytes(info));
  }

  void PutIndex(uint8_t* row, int64_t x, int index) const {
    if (info.channels == 1) {
      row[x] = palette[index][0];
    } else {
      std::ranges::copy(palette[index], row + 3 * x);
    }
  }

  int IndexAt(const uint8_t* indices, int64_t x) const {
    return indices[x * bits / 8] >> (8 - bits - x * bits % 8) & ((1 << bits) - 1);
  }
};

absl::Status ReadPalette(Bytes entries, size_t entry_bytes, size_t stated, Bitmap& bitmap) {
  const size_t most = size_t{1} << bitmap.bits;
  const size_t count = std::min({stated > 0 ? stated : most, most, entries.size() / entry_bytes});
  if (count == 0) return DamagedPicture(kFormat, "it has no palette");
  bool is_grey = true;
  for (size_t i = 0; i < count; ++i) {
    const uint8_t* bgr = &entries[i * entry_bytes];
    bitmap.palette[i] = {bgr[2], bgr[1], bgr[0]};
    is_grey &= bgr[0] == bgr[1] && bgr[1] == bgr[2];
  }
  if (is_grey) bitmap.info.channels = 1;
  return absl::OkStatus();
}

absl::Status ReadMasks(Bytes file, bool are_stated, Bitmap& bitmap) {
  using Masks = std::array<uint32_t, 3>;
  bitmap.masks = bitmap.bits == 16 ? Masks{0x7C00, 0x3E0, 0x1F} : Masks{0xFF0000, 0xFF00, 0xFF};
  for (size_t c = 0; are_stated && c < 3; ++c) {
    bitmap.masks[c] = LittleEndian(file, kFileHeaderBytes + kInfoHeaderBytes + 4 * c, 4);
    if (bitmap.masks[c] == 0) return DamagedPicture(kFormat, "a colour has no bits");
  }
  return absl::OkStatus();
}

absl::StatusOr<Bitmap> Parse(std::span<const std::byte> contents) {
  const Bytes file(reinterpret_cast<const uint8_t*>(contents.data()), contents.size());
  const size_t data_offset = LittleEndian(file, 10, 4);
  const size_t header_bytes = LittleEndian(file, kFileHeaderBytes, 4);
  const size_t header_end = kFileHeaderBytes + header_bytes;
  if (std::max(data_offset, header_end) > file.size()) return PictureCutShort(kFormat);
  if (data_offset < header_end) return DamagedPicture(kFormat, "its pixels overlap its header");
  const Bytes header = file.subspan(kFileHeaderBytes, header_bytes);

  const bool is_core = header_bytes == kCoreHeaderBytes;
  const size_t side_bytes = is_core ? 2 : 4;
  const int64_t width = static_cast<int32_t>(LittleEndian(header, 4, side_bytes));
  const int64_t height = static_cast<int32_t>(LittleEndian(header, 4 + side_bytes, side_bytes));
  RETURN_IF_ERROR(CheckPictureSize(width, std::abs(height)));
  const auto bits = static_cast<int>(LittleEndian(header, 6 + 2 * side_bytes, 2));
  const uint32_t compression = LittleEndian(header, 16, 4);
  Bitmap bitmap{
      .is_top_down = height < 0,
      .bits = bits,
      .has_runs = (compression == kRuns8 && bits == 8) || (compression == kRuns4 && bits == 4),
      .data = file.subspan(data_offset)};
  bitmap.info.width = static_cast<int>(width);
  bitmap.info.height = static_cast<int>(std::abs(height));

  const bool has_palette = bits == 1 || bits == 2 || bits == 4 || bits == 8;
  const bool has_masks =
      (compression == kBitFields || compression == kAlphaBitFields) && (bits == 16 || bits == 32);
  const bool is_plain =
      compression == kPlain && (has_palette || bits == 16 || bits == 24 || bits == 32);
  if (!is_plain && !has_masks && !bitmap.has_runs) {
    return Invalid("the BMP has ", bits, " bits a pixel and compression ", compression,
                   ", which is not read; convert it to PNG");
  }
  RETURN_IF_ERROR(has_palette ? ReadPalette(file.first(data_offset).subspan(header_end),
                                            is_core ? 3 : 4, LittleEndian(header, 32, 4), bitmap)
                              : ReadMasks(file, has_masks, bitmap));
  const size_t needed =
      (bitmap.info.height - 1) * bitmap.row_stride_bytes() + bitmap.used_row_bytes();
  if (!bitmap.has_runs && bitmap.data.size() < needed) return PictureCutShort(kFormat);
  return bitmap;
}

void DecodeRow(const Bitmap& bitmap, const uint8_t* stored, uint8_t* row) {
  const int64_t width = bitmap.info.width;
  if (bitmap.bits <= 8) {
    for (int64_t x = 0; x < width; ++x) bitmap.PutIndex(row, x, bitmap.IndexAt(stored, x));
    return;
  }
  const size_t pixel_bytes = bitmap.bits / 8;
  for (int c = 0; c < 3; ++c) {
    const int shift = std::countr_zero(bitmap.masks[c]);
    const uint64_t most = bitmap.masks[c] >> shift;
    if (most == 255 && shift % 8 == 0 && shift < bitmap.bits) {
      for (int64_t x = 0; x < width; ++x) row[3 * x + c] = stored[x * pixel_bytes + shift / 8];
      continue;
    }
    for (int64_t x = 0; x < width; ++x) {
      const uint32_t pixel = LittleEndian({stored + x * pixel_bytes, pixel_bytes}, 0, pixel_bytes);
      row[3 * x + c] = static_cast<uint8_t>((pixel >> shift & most) * 255 / most);
    }
  }
}

// Pairs of a count and an index. After a count of 0 comes an escape, or a number of plain indices.
absl::Status DecodeRuns(const Bitmap& bitmap, std::byte* pixels) {
  enum Escape : uint8_t { kEndOfRow, kEndOfBitmap, kMove };
  const int64_t width = bitmap.info.width;
  const int64_t height = bitmap.info.height;
  for (int64_t y = 0; y < height; ++y) {  // What the runs pass over has the first colour.
    for (int64_t x = 0; x < width; ++x) bitmap.PutIndex(bitmap.Row(pixels, y), x, 0);
  }
  const auto stored_width = static_cast<int64_t>(bitmap.row_stride_bytes() * 8 / bitmap.bits);
  Bytes rest = bitmap.data;
  for (int64_t x = 0, y = 0; y < height - 1 || (y == height - 1 && x < width);) {
    if (rest.size() < 2) return PictureCutShort(kFormat);
    const bool is_run = rest[0] > 0;
    const int count = is_run ? rest[0] : rest[1];
    const bool is_escape = !is_run && count <= kMove;
    if (is_escape && count == kEndOfBitmap) break;
    const size_t more = is_run ? 0 : is_escape ? count : 2 * CeilDiv(count * bitmap.bits, 16);
    if (rest.size() < 2 + more) return PictureCutShort(kFormat);
    if (is_escape) {
      x = count == kMove ? x + rest[2] : 0;
      y += count == kMove ? rest[3] : 1;
    } else {
      if (x + count > stored_width) return DamagedPicture(kFormat, "a run is longer than its row");
      for (int i = 0; i < count && x + i < width; ++i) {
        bitmap.PutIndex(
            bitmap.Row(pixels, y), x + i,
            is_run ? bitmap.IndexAt(&rest[1], i % (8 / bitmap.bits)) : bitmap.IndexAt(&rest[2], i));
      }
      x += count;
    }
    rest = rest.subspan(2 + more);
  }
  return absl::OkStatus();
}

absl::StatusOr<PictureInfo> ReadHeader(std::span<const std::byte> file) {
  ASSIGN_OR_RETURN(const Bitmap bitmap, Parse(file));
  return bitmap.info;
}

absl::Status Decode(std::span<const std::byte> file, const PictureInfo& info, std::byte* pixels) {
  ASSIGN_OR_RETURN(const Bitmap bitmap, Parse(file));
  if (bitmap.has_runs) return DecodeRuns(bitmap, pixels);
  for (int64_t y = 0; y < info.height; ++y) {
    DecodeRow(bitmap, &bitmap.data[y * bitmap.row_stride_bytes()], bitmap.Row(pixels, y));
  }
  return absl::OkStatus();
}

}  // namespace

const Codec kBmpCodec = {ReadHeader, Decode, nullptr};

}  // namespace convlane
