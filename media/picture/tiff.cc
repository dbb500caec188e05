// TIFF through libtiff. Grey and RGB samples of 8 to 16 bits are copied from their strips or tiles,
// for libtiff's own conversion, which takes every other kind, would cut them to 8 bits.
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "kernels/ops/arithmetic.h"
#include "kernels/ops/errors.h"
#include "media/picture/codec.h"
#include "media/picture/tiff_file.h"

namespace convlane {
namespace {

template <class... Parts>
absl::Status NotRead(const Parts&... what) {
  return Invalid("the TIFF ", what..., "; save it as grey or RGB with 8 or 16 unsigned bits");
}

// A block is a strip or a tile.
struct Layout {
  PictureInfo info{.format = PictureFormat::kTiff};
  int bits = 0;     // Of a sample.
  int samples = 0;  // Of a pixel, with alpha.
  bool is_planar = false;
  bool is_inverted = false;
  bool is_copied = false;
  bool is_tiled = false;
  int64_t block_width = 0;
  int64_t block_height = 0;

  int block_samples() const { return is_planar ? 1 : samples; }
  int64_t block_row_bytes() const {
    return CeilDiv(block_width * block_samples() * bits, int64_t{8});
  }
  int64_t block_bytes() const { return block_row_bytes() * block_height; }
};

absl::Status ReadSamples(const TiffFile& tiff, Layout& layout) {
  // The first page of a camera's raw file is a thumbnail.
  const uint8_t* dng_version = nullptr;
  if ((tiff.Tag<uint32_t>(TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE) != 0 ||
      TIFFGetField(tiff.get(), TIFFTAG_DNGVERSION, &dng_version) != 0) {
    return NotRead("is a camera's raw file, or begins with a preview");
  }
  const auto compression = tiff.Tag<uint16_t>(TIFFTAG_COMPRESSION);
  if (TIFFIsCODECConfigured(compression) == 0) {
    return Invalid("the TIFF has compression ", compression,
                   ", which is not read; use LZW or none");
  }
  layout.bits = tiff.Tag<uint16_t>(TIFFTAG_BITSPERSAMPLE);
  const auto number = tiff.Tag<uint16_t>(TIFFTAG_SAMPLEFORMAT);
  if (layout.bits > 16 || (number != SAMPLEFORMAT_UINT && number != SAMPLEFORMAT_VOID)) {
    return NotRead("has ", number == SAMPLEFORMAT_IEEEFP ? "floating-point " : "",
                   number == SAMPLEFORMAT_INT ? "signed " : "", "samples of ", layout.bits,
                   " bits");
  }
  layout.samples = tiff.Tag<uint16_t>(TIFFTAG_SAMPLESPERPIXEL);
  uint16_t colours = layout.samples < 3 ? PHOTOMETRIC_MINISBLACK : PHOTOMETRIC_RGB;
  TIFFGetField(tiff.get(), TIFFTAG_PHOTOMETRIC, &colours);
  layout.is_inverted = colours == PHOTOMETRIC_MINISWHITE;
  const bool is_grey = layout.is_inverted || colours == PHOTOMETRIC_MINISBLACK;
  layout.info.channels = is_grey ? 1 : 3;
  const int inks = colours == PHOTOMETRIC_SEPARATED ? 4 : layout.info.channels;
  if (layout.samples > inks + 1 || (colours == PHOTOMETRIC_RGB && layout.samples < 3)) {
    return NotRead("has ", layout.samples, " samples in each ", is_grey ? "grey " : "", "pixel");
  }
  layout.is_planar = tiff.Tag<uint16_t>(TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE;
  layout.is_copied = layout.bits >= 8 && (is_grey || colours == PHOTOMETRIC_RGB);
  if (layout.is_copied && layout.bits > 8) layout.info.dtype = DType::kUint16;
  std::array<char, 1024> reason{};
  if (layout.is_copied || TIFFRGBAImageOK(tiff.get(), reason.data()) != 0) return absl::OkStatus();
  return NotRead("is of a kind that is not read (", reason.data(), ")");
}

absl::StatusOr<Layout> LayoutOf(const TiffFile& tiff) {
  if (tiff.get() == nullptr) return tiff.Failure();
  const int64_t width = tiff.Tag<uint32_t>(TIFFTAG_IMAGEWIDTH);
  const int64_t height = tiff.Tag<uint32_t>(TIFFTAG_IMAGELENGTH);
  RETURN_IF_ERROR(CheckPictureSize(width, height));
  Layout layout{.is_tiled = TIFFIsTiled(tiff.get()) != 0};
  PictureInfo& info = layout.info;
  info.width = static_cast<int>(width);
  info.height = static_cast<int>(height);
  info.orientation = tiff.Tag<uint16_t>(TIFFTAG_ORIENTATION);  // libtiff keeps it from 1 to 8.
  RETURN_IF_ERROR(ReadSamples(tiff, layout));

  layout.block_width = layout.is_tiled ? tiff.Tag<uint32_t>(TIFFTAG_TILEWIDTH) : width;
  layout.block_height = layout.is_tiled
                            ? tiff.Tag<uint32_t>(TIFFTAG_TILELENGTH)
                            : std::min<int64_t>(tiff.Tag<uint32_t>(TIFFTAG_ROWSPERSTRIP), height);
  // Tiles are decoded whole, also where they reach beyond the picture.
  constexpr int64_t kMaxOverhang = 1024;
  if (layout.block_width < 1 || layout.block_width > width + kMaxOverhang ||
      layout.block_height < 1 || layout.block_height > height + kMaxOverhang ||
      tiff.Tag<uint32_t>(TIFFTAG_TILEDEPTH) != 1 ||
      RoundUp(width, layout.block_width) * RoundUp(height, layout.block_height) >
          4 * kMaxPicturePixels) {
    return Invalid("the TIFF has tiles of ", layout.block_width, "x", layout.block_height,
                   " for a picture of ", width, "x", height, "; save it in strips");
  }
  // A decoder may hold a block up to three times more, and the conversion holds each plane's.
  const bool is_compressed = tiff.Tag<uint16_t>(TIFFTAG_COMPRESSION) != COMPRESSION_NONE;
  info.working_bytes = layout.block_bytes() * (is_compressed ? 4 : 1);
  if (!layout.is_copied) info.working_bytes += 4 * layout.block_bytes() + 4 * info.pixels();
  return layout;
}

uint32_t BlocksOf(const TiffFile& tiff, const Layout& layout) {
  return layout.is_tiled ? TIFFNumberOfTiles(tiff.get()) : TIFFNumberOfStrips(tiff.get());
}

// Blocks that shared their data would let a small file take any time.
bool BlocksFitTheFile(const TiffFile& tiff, const Layout& layout, uint64_t file_bytes) {
  const uint32_t blocks = BlocksOf(tiff, layout);
  uint64_t total = 0;
  for (uint32_t block = 0; block < blocks; ++block) {
    total += std::min(TIFFGetStrileByteCount(tiff.get(), block), file_bytes);
  }
  return total <= file_bytes + blocks * static_cast<uint64_t>(layout.block_bytes());
}

// libtiff stops once it has a block's bytes, and so misses the checksum that follows them.
bool ChecksumsHold(const TiffFile& tiff, const Layout& layout, std::span<const std::byte> file) {
  const auto compression = tiff.Tag<uint16_t>(TIFFTAG_COMPRESSION);
  if (compression != COMPRESSION_ADOBE_DEFLATE && compression != COMPRESSION_DEFLATE) return true;
  if (tiff.Tag<uint16_t>(TIFFTAG_FILLORDER) == FILLORDER_LSB2MSB) return true;  // Not zlib's bytes.
  z_stream stream{};
  if (inflateInit(&stream) != Z_OK) return false;
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  std::vector<Bytef> unused(64 << 10);
  for (uint32_t block = 0; block < BlocksOf(tiff, layout); ++block) {
    const auto rest = file.subspan(std::min(TIFFGetStrileOffset(tiff.get(), block), file.size()));
    inflateReset(&stream);
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<std::byte*>(rest.data()));
    stream.avail_in = std::min(TIFFGetStrileByteCount(tiff.get(), block), rest.size());
    int outcome = Z_OK;
    // A last strip may be filled up, but no encoder writes much more.
    while (outcome == Z_OK && stream.total_out <= 2 * layout.block_bytes()) {
      stream.next_out = unused.data();
      stream.avail_out = unused.size();
      outcome = inflate(&stream, Z_NO_FLUSH);
    }
    if (outcome != Z_STREAM_END) return false;
  }
  return true;
}

// Samples of 9 to 15 bits are packed, highest bit first. They are shifted up, as OpenCV does.
template <class Sample>
Sample SampleAt(const uint8_t* row, int64_t index, int bits) {
  Sample sample = 0;
  if (bits == 8 * sizeof(Sample)) {
    std::memcpy(&sample, row + index * sizeof(Sample), sizeof(Sample));
    return sample;
  }
  const uint8_t* first = row + index * bits / 8;
  const uint32_t window = first[0] << 16 | first[1] << 8 | first[2];
  return static_cast<Sample>(window >> (24 - bits - index * bits % 8) << (16 - bits));
}

// `to` is the first sample that this row of the block gives.
template <class Sample>
void CopyRow(const Layout& layout, const uint8_t* row, int64_t columns, Sample* to) {
  const int channels = layout.info.channels;
  const int step = layout.block_samples();
  if (step == channels && layout.bits == 8 * sizeof(Sample) && !layout.is_inverted) {
    std::memcpy(to, row, columns * channels * sizeof(Sample));
    return;
  }
  for (int64_t x = 0; x < columns; ++x) {
    for (int c = 0; c < std::min(step, channels); ++c) {
      const auto sample = SampleAt<Sample>(row, x * step + c, layout.bits);
      to[x * channels + c] = layout.is_inverted ? static_cast<Sample>(~sample) : sample;
    }
  }
}

template <class Sample>
bool CopyBlocks(const TiffFile& tiff, const Layout& layout, Sample* pixels) {
  const PictureInfo& info = layout.info;
  std::vector<uint8_t> block(layout.block_bytes() + 2);  // SampleAt reads ahead.
  const auto read = layout.is_tiled ? TIFFReadEncodedTile : TIFFReadEncodedStrip;
  uint32_t index = 0;
  for (int plane = 0; plane < (layout.is_planar ? info.channels : 1); ++plane) {
    for (int64_t top = 0; top < info.height; top += layout.block_height) {
      const int64_t rows = std::min(layout.block_height, info.height - top);
      for (int64_t left = 0; left < info.width; left += layout.block_width) {
        const tmsize_t bytes = read(tiff.get(), index++, block.data(), layout.block_bytes());
        if (bytes < rows * layout.block_row_bytes() || tiff.has_failed()) return false;
        for (int64_t y = 0; y < rows; ++y) {
          CopyRow(layout, &block[y * layout.block_row_bytes()],
                  std::min(layout.block_width, info.width - left),
                  pixels + ((top + y) * info.width + left) * info.channels + plane);
        }
      }
    }
  }
  return true;
}

bool Convert(const TiffFile& tiff, const PictureInfo& info, uint8_t* pixels) {
  std::vector<uint32_t> rgba(info.pixels());
  // Asked for the file's own orientation, libtiff turns nothing.
  if (TIFFReadRGBAImageOriented(tiff.get(), info.width, info.height, rgba.data(), info.orientation,
                                /*stop=*/1) == 0) {
    return false;
  }
  for (const uint32_t pixel : rgba) {
    for (int c = 0; c < info.channels; ++c) *pixels++ = static_cast<uint8_t>(pixel >> 8 * c);
  }
  return !tiff.has_failed();
}

absl::StatusOr<PictureInfo> ReadHeader(std::span<const std::byte> file) {
  ASSIGN_OR_RETURN(Layout layout, LayoutOf(TiffFile(file, 0)));
  layout.info.working_bytes += std::ssize(file);  // Its tags, or a block with its bits reversed.
  return layout.info;
}

absl::Status Decode(std::span<const std::byte> file, const PictureInfo& info, std::byte* pixels) {
  const TiffFile tiff(file, info.working_bytes);
  ASSIGN_OR_RETURN(const Layout layout, LayoutOf(tiff));
  if (!BlocksFitTheFile(tiff, layout, file.size())) return tiff.Failure();
  auto* bytes = reinterpret_cast<uint8_t*>(pixels);
  const bool is_read = !layout.is_copied ? Convert(tiff, info, bytes)
                       : layout.bits == 8
                           ? CopyBlocks(tiff, layout, bytes)
                           : CopyBlocks(tiff, layout, reinterpret_cast<uint16_t*>(pixels));
  if (!is_read) return tiff.Failure();
  if (ChecksumsHold(tiff, layout, file)) return absl::OkStatus();
  return Invalid("the TIFF is damaged: its compressed data fails its checksum");
}

}  // namespace

const Codec kTiffCodec = {ReadHeader, Decode, nullptr};

}  // namespace convlane
