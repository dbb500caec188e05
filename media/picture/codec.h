// What picture.cc needs from each file format. Pixels here lie as the file stores them, before any
// EXIF rotation.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "media/picture/picture.h"

namespace convlane {

struct Codec {
  absl::StatusOr<PictureInfo> (*read_header)(std::span<const std::byte> file);
  // `info` is what read_header gave.
  absl::Status (*decode)(std::span<const std::byte> file, const PictureInfo& info,
                         std::byte* pixels);
  // Null for a format that is only read.
  absl::StatusOr<std::vector<std::byte>> (*encode)(const PictureInfo& info,
                                                   const std::byte* pixels);
};

extern const Codec kJpegCodec;
extern const Codec kPngCodec;
extern const Codec kWebpCodec;
extern const Codec kBmpCodec;
extern const Codec kTiffCodec;

absl::Status CheckPictureSize(int64_t width, int64_t height);
absl::Status PictureCutShort(PictureFormat format);
absl::Status DamagedPicture(PictureFormat format, std::string_view sign);

inline size_t PixelBytes(const PictureInfo& info) {
  return static_cast<size_t>(info.channels) * SizeOf(info.dtype);
}
inline size_t RowBytes(const PictureInfo& info) { return PixelBytes(info) * info.width; }

// The orientation in EXIF data that starts at its TIFF header; 1 where there is no valid one.
int ExifOrientation(std::span<const std::byte> tiff);

}  // namespace convlane
