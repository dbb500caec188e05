// PNG through libpng's full interface: the simplified one applies gamma to the stored values.
#include <png.h>
#include <zlib.h>

#include <algorithm>
#include <csetjmp>
#include <cstring>
#include <string>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "media/picture/codec.h"
#include "media/picture/png_chunks.h"
#include "media/picture/png_plain.h"

namespace convlane {
namespace {

void OnError(png_structp png, png_const_charp text) {
  *static_cast<std::string*>(png_get_error_ptr(png)) = text;
  png_longjmp(png, 1);
}

// A wrong checksum of the pixels is only a warning if it comes after the last row.
void OnWarning(png_structp png, png_const_charp text) {
  const std::string_view warning = text;
  if (warning.starts_with("IDAT: ") && !warning.ends_with("Too much image data") &&
      !warning.ends_with("Extra compressed data")) {
    OnError(png, text);
  }
}

// An error jumps out of `calls`, which must therefore own nothing with a destructor.
template <class Calls>
absl::Status Trapped(png_structp png, const Calls& calls) {
  if (setjmp(png_jmpbuf(png)) != 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the PNG cannot be handled: ", *static_cast<std::string*>(png_get_error_ptr(png))));
  }
  calls();
  return absl::OkStatus();
}

struct Source {
  std::span<const std::byte> rest;
  bool ran_out = false;
};

void ReadBytes(png_structp png, png_bytep target, size_t size) {
  auto& [rest, ran_out] = *static_cast<Source*>(png_get_io_ptr(png));
  ran_out = size > rest.size();
  if (ran_out) png_error(png, "no more data");
  std::copy_n(rest.data(), size, reinterpret_cast<std::byte*>(target));
  rest = rest.subspan(size);
  // Pixel data that is cut may lack only its checksums, so libpng is to use what there is of it.
  if ((png_get_io_state(png) & PNG_IO_CHUNK_HDR) != 0 && std::memcmp(target + 4, "IDAT", 4) == 0 &&
      png_get_uint_32(target) > rest.size()) {
    png_save_uint_32(target, rest.size());
  }
}

void WriteBytes(png_structp png, png_bytep source, size_t size) {
  auto& file = *static_cast<std::vector<std::byte>*>(png_get_io_ptr(png));
  const std::span bytes = std::as_bytes(std::span(source, size));
  file.insert(file.end(), bytes.begin(), bytes.end());
}

// Reads up to the pixels, then calls `read(png, header)`.
template <class Read>
absl::Status WithFile(std::span<const std::byte> file, const Read& read) {
  std::string error;
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &error, OnError, OnWarning);
  png_infop header = png_create_info_struct(png);
  const absl::Cleanup destroy = [&] { png_destroy_read_struct(&png, &header, nullptr); };
  Source source{file};
  const absl::Status status = Trapped(png, [&] {
    png_set_read_fn(png, &source, ReadBytes);
    // Text and colour profiles are compressed, and could inflate to any size.
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_read_info(png, header);
    read(png, header);
  });
  return source.ran_out ? PictureCutShort(PictureFormat::kPng) : status;
}

absl::StatusOr<PictureInfo> ReadHeader(std::span<const std::byte> file) {
  PictureInfo info{.format = PictureFormat::kPng};
  RETURN_IF_ERROR(WithFile(file, [&](png_structp png, png_infop header) {
    info.height = static_cast<int>(png_get_image_height(png, header));
    info.width = static_cast<int>(png_get_image_width(png, header));
    info.channels = (png_get_color_type(png, header) & PNG_COLOR_MASK_COLOR) != 0 ? 3 : 1;
    info.dtype = png_get_bit_depth(png, header) == 16 ? DType::kUint16 : DType::kUint8;
  }));
  // Some editors put it after the pixels, where libpng would find it only by decoding them.
  if (const auto exif = PngChunks(file).Find("eXIf"))
    info.orientation = ExifOrientation(exif->data);
  info.working_bytes = PlainPngWorkingBytes(file, info);
  return info;
}

int64_t StoredRows(const PictureInfo& info, int passes) {
  if (passes == 1) return info.height;
  int64_t rows = 0;
  for (int pass = 0; pass < passes; ++pass) {
    if (PNG_PASS_COLS(info.width, pass) > 0) rows += PNG_PASS_ROWS(info.height, pass);
  }
  return rows;
}

void CountRow(png_structp png, png_row_infop /*info*/, png_bytep /*row*/) {
  --*static_cast<int64_t*>(png_get_user_transform_ptr(png));
}

// libpng checks the pixels' checksums with the last row. What follows them does not matter.
absl::Status Decode(std::span<const std::byte> file, const PictureInfo& info, std::byte* pixels) {
  if (DecodePlainPng(file, info, pixels)) return absl::OkStatus();
  int64_t rows_left = 1;
  absl::Status status = WithFile(file, [&](png_structp png, png_infop header) {
    png_set_expand(png);
    png_set_strip_alpha(png);
    png_set_swap(png);
    const int passes = png_set_interlace_handling(png);
    rows_left = StoredRows(info, passes);
    png_set_read_user_transform_fn(png, CountRow);
    png_set_user_transform_info(png, &rows_left, 0, 0);
    png_read_update_info(png, header);
    if (png_get_rowbytes(png, header) != RowBytes(info)) png_error(png, "unexpected row size");
    for (int pass = 0; pass < passes; ++pass) {
      for (int y = 0; y < info.height; ++y) {
        png_read_row(png, reinterpret_cast<png_bytep>(pixels + y * RowBytes(info)), nullptr);
      }
    }
  });
  if (status != PictureCutShort(PictureFormat::kPng)) return status;
  constexpr std::string_view kEnd = "IEND\xae\x42\x60\x82";
  if (std::string_view(reinterpret_cast<const char*>(file.data()), file.size()).ends_with(kEnd)) {
    return DamagedPicture(PictureFormat::kPng, "some of its data is missing");
  }
  return rows_left == 0 ? absl::OkStatus() : status;
}

absl::StatusOr<std::vector<std::byte>> Encode(const PictureInfo& info, const std::byte* pixels) {
  std::string error;
  std::vector<std::byte> file;
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, &error, OnError, OnWarning);
  png_infop header = png_create_info_struct(png);
  const absl::Cleanup destroy = [&] { png_destroy_write_struct(&png, &header); };
  RETURN_IF_ERROR(Trapped(png, [&] {
    png_set_write_fn(png, &file, WriteBytes, [](png_structp) {});
    // Searching for matches, or for each row's best filter, takes longer and saves little on a
    // photo.
    png_set_filter(png, PNG_FILTER_TYPE_BASE, PNG_FILTER_SUB);
    png_set_compression_strategy(png, Z_RLE);
    png_set_IHDR(png, header, info.width, info.height, 8 * SizeOf(info.dtype),
                 info.channels == 1 ? PNG_COLOR_TYPE_GRAY : PNG_COLOR_TYPE_RGB, PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_write_info(png, header);
    png_set_swap(png);
    for (int y = 0; y < info.height; ++y) {
      png_write_row(png, reinterpret_cast<png_const_bytep>(pixels + y * RowBytes(info)));
    }
    png_write_end(png, nullptr);
  }));
  return file;
}

}  // namespace

const Codec kPngCodec = {ReadHeader, Decode, Encode};

}  // namespace convlane
