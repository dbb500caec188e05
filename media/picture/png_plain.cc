#include "media/picture/png_plain.h"

#include <immintrin.h>
#include <libdeflate.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <optional>
#include <vector>

#include "media/picture/codec.h"
#include "media/picture/png_chunks.h"

namespace convlane {
namespace {

// A larger picture is not worth a second copy in memory.
constexpr int64_t kMostFilteredBytes = int64_t{64} << 20;
constexpr int kWidestPixel = 8;

// The rows as the file has them: a filter's number, and then the pixels with any alpha.
struct Layout {
  static std::optional<Layout> Of(std::span<const std::byte> file, const PictureInfo& info) {
    enum HeaderByte : uint8_t { kDepth = 8, kColourType = 9, kInterlacing = 12 };
    const std::optional<PngChunks::Chunk> header = PngChunks(file).Next();
    if (!header || header->type != "IHDR") return std::nullopt;
    const auto field = [&](HeaderByte at) { return static_cast<int>(header->data[at]); };
    if (field(kDepth) < 8 || field(kColourType) == PNG_COLOR_TYPE_PALETTE ||
        field(kInterlacing) != PNG_INTERLACE_NONE) {
      return std::nullopt;
    }
    const bool has_alpha = (field(kColourType) & PNG_COLOR_MASK_ALPHA) != 0;
    Layout layout{.pixel_bytes = (info.channels + (has_alpha ? 1 : 0)) * field(kDepth) / 8};
    layout.row_bytes = 1 + int64_t{layout.pixel_bytes} * info.width;
    layout.bytes = layout.row_bytes * info.height;
    return layout.bytes <= kMostFilteredBytes ? std::optional(layout) : std::nullopt;
  }

  // With a row of zeros before the first, and room to load a whole vector at the last pixel.
  int64_t buffer_bytes() const { return row_bytes + bytes + kWidestPixel; }

  int pixel_bytes = 0;
  int64_t row_bytes = 0;
  int64_t bytes = 0;
};

bool Inflate(std::span<const std::byte> file, std::span<uint8_t> rows) {
  std::vector<std::byte> stream;
  stream.reserve(file.size());
  PngChunks chunks(file);
  for (auto chunk = chunks.Find("IDAT"); chunk && chunk->type == "IDAT"; chunk = chunks.Next()) {
    const size_t checked = chunk->type.size() + chunk->data.size();
    if (libdeflate_crc32(0, chunk->type.data(), checked) != chunk->checksum) return false;
    stream.insert(stream.end(), chunk->data.begin(), chunk->data.end());
  }
  const std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)> inflater(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  return inflater != nullptr &&
         libdeflate_zlib_decompress(inflater.get(), stream.data(), stream.size(), rows.data(),
                                    rows.size(), nullptr) == LIBDEFLATE_SUCCESS;
}

// A pixel's bytes, each in 16 bits.
using Pixel = __m128i;

Pixel Load(const uint8_t* bytes) { return _mm_cvtepu8_epi16(_mm_loadu_si64(bytes)); }

Pixel Paeth(Pixel left, Pixel above, Pixel corner) {
  const Pixel down = _mm_sub_epi16(above, corner);
  const Pixel across = _mm_sub_epi16(left, corner);
  const Pixel from_left = _mm_abs_epi16(down);
  const Pixel from_above = _mm_abs_epi16(across);
  const Pixel from_corner = _mm_abs_epi16(_mm_add_epi16(down, across));
  const Pixel other = _mm_blendv_epi8(above, corner, _mm_cmpgt_epi16(from_above, from_corner));
  return _mm_blendv_epi8(left, other,
                         _mm_cmpgt_epi16(from_left, _mm_min_epi16(from_above, from_corner)));
}

// `row` and `previous` start after their filters' numbers.
template <int kPixelBytes>
bool Unfilter(int filter, uint8_t* row, const uint8_t* previous, int width) {
  const auto add = [&](auto predict) {
    Pixel left = _mm_setzero_si128();
    Pixel corner = left;
    for (int64_t at = 0; at < int64_t{width} * kPixelBytes; at += kPixelBytes) {
      const Pixel above = Load(previous + at);
      left = _mm_add_epi8(Load(row + at), predict(left, above, corner));
      corner = above;
      const int64_t bytes = _mm_cvtsi128_si64(_mm_packus_epi16(left, left));
      std::memcpy(row + at, &bytes, kPixelBytes);
    }
    return true;
  };
  switch (filter) {
    case PNG_FILTER_VALUE_SUB:
      return add([](Pixel left, Pixel, Pixel) { return left; });
    case PNG_FILTER_VALUE_UP:
      return add([](Pixel, Pixel above, Pixel) { return above; });
    case PNG_FILTER_VALUE_AVG:
      return add([](Pixel left, Pixel above, Pixel) {
        return _mm_srli_epi16(_mm_add_epi16(left, above), 1);
      });
    case PNG_FILTER_VALUE_PAETH:
      return add([](Pixel left, Pixel above, Pixel corner) { return Paeth(left, above, corner); });
    default:
      return filter == PNG_FILTER_VALUE_NONE;
  }
}

// Drops any alpha, and turns big-endian samples round.
template <int kSampleBytes, int kStoredChannels>
bool DecodeRows(uint8_t* rows, const Layout& layout, const PictureInfo& info, std::byte* pixels) {
  constexpr int kStoredBytes = kSampleBytes * kStoredChannels;
  constexpr int kKeptBytes = kSampleBytes * (kStoredChannels < 3 ? 1 : 3);
  for (int y = 0; y < info.height; ++y, pixels += RowBytes(info)) {
    uint8_t* row = rows + y * layout.row_bytes + 1;
    if (!Unfilter<kStoredBytes>(row[-1], row, row - layout.row_bytes, info.width)) return false;
    if (kSampleBytes == 1 && kKeptBytes == kStoredBytes) {
      std::memcpy(pixels, row, RowBytes(info));
      continue;
    }
    for (int64_t x = 0; x < info.width; ++x) {
#pragma GCC unroll 6
      for (int i = 0; i < kKeptBytes; ++i) {
        pixels[x * kKeptBytes + i] = std::byte{row[x * kStoredBytes + (i ^ (kSampleBytes - 1))]};
      }
    }
  }
  return true;
}

}  // namespace

int64_t PlainPngWorkingBytes(std::span<const std::byte> file, const PictureInfo& info) {
  const std::optional<Layout> layout = Layout::Of(file, info);
  return layout ? layout->buffer_bytes() + std::ssize(file) : 0;
}

bool DecodePlainPng(std::span<const std::byte> file, const PictureInfo& info, std::byte* pixels) {
  const std::optional<Layout> layout = Layout::Of(file, info);
  if (!layout) return false;
  const auto buffer = std::make_unique_for_overwrite<uint8_t[]>(layout->buffer_bytes());
  uint8_t* rows = std::fill_n(buffer.get(), layout->row_bytes, 0);
  std::fill_n(rows + layout->bytes, kWidestPixel, 0);
  if (!Inflate(file, {rows, static_cast<size_t>(layout->bytes)})) return false;

  static constexpr decltype(&DecodeRows<1, 1>) kBySampleAndChannels[2][4] = {
      {DecodeRows<1, 1>, DecodeRows<1, 2>, DecodeRows<1, 3>, DecodeRows<1, 4>},
      {DecodeRows<2, 1>, DecodeRows<2, 2>, DecodeRows<2, 3>, DecodeRows<2, 4>}};
  const int sample_bytes = SizeOf(info.dtype);
  return kBySampleAndChannels[sample_bytes - 1][layout->pixel_bytes / sample_bytes - 1](
      rows, *layout, info, pixels);
}

}  // namespace convlane
