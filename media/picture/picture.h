// Picture files to pixels and back. Any thread may call these functions.
//
// Pixels are [height, width, channels], grey or RGB, and upright: EXIF rotation is applied.
// Palettes and CMYK become RGB. Alpha and colour profiles are ignored, as OpenCV's imread and
// Pillow's convert("RGB") ignore them. Of several pages or frames, the first is read.
//
// A picture whose pixels are all there is read, and one whose data is provably damaged is refused.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/tensor.h"
#include "media/picture/format.h"

namespace convlane {

// Four 8K frames. A larger picture is refused from its header, before anything is allocated.
inline constexpr int64_t kMaxPicturePixels = int64_t{1} << 27;

struct PictureInfo {
  PictureFormat format = PictureFormat::kJpeg;
  int height = 0;  // When upright.
  int width = 0;
  int channels = 3;             // 1 for grey.
  DType dtype = DType::kUint8;  // kUint16 for a PNG or TIFF of more than 8 bits.
  int orientation = 1;          // As stored. EXIF's 1 to 8: 1 is upright, and 5 to 8 swap the axes.
  int64_t working_bytes = 0;    // The most that the format's decoder takes beside the pixels.

  int64_t pixels() const { return int64_t{height} * width; }
};

// Reads only the header.
absl::StatusOr<PictureInfo> ReadPictureInfo(std::span<const std::byte> file);

// The most memory that DecodePicture takes, with its result.
int64_t DecodingBytes(const PictureInfo& info);

// Gives the channels and the element type that ReadPictureInfo reports.
absl::StatusOr<Tensor> DecodePicture(std::span<const std::byte> file);

// Fills `rgb` with UINT8 [height, width, 3], and refuses a buffer of another size. Grey is repeated
// in each channel, and 16 bits are rounded to 8.
absl::Status DecodePictureToRgb(std::span<const std::byte> file, std::span<std::byte> rgb);

// As a JPEG or a PNG. Takes [height, width] or [height, width, 1 or 3], of UINT8 or, for PNG,
// UINT16.
absl::StatusOr<std::vector<std::byte>> EncodePicture(const Tensor& pixels, PictureFormat format);

}  // namespace convlane
