// Every format's header and pixels, EXIF data, and the two walks over a JPEG's scans. What the walk
// for the GPU vouches for, the CPU must read.
#include "absl/log/check.h"
#include "media/picture/codec.h"
#include "media/picture/picture.h"
#include "tests/picture/intact_jpeg.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto file = std::as_bytes(std::span(data, size));
  const int orientation = convlane::ExifOrientation(file);
  CHECK(orientation >= 1 && orientation <= 8);

  convlane::DescribeOtherFormat(file);

  const auto intact = convlane::IntactBaselineJpeg(file);
  const auto info = convlane::ReadPictureInfo(file);
  if (!info.ok() || info->pixels() > 1 << 16) return 0;
  const auto pixels = convlane::DecodePicture(file);
  if (intact) CHECK_OK(pixels.status());
  if (pixels.ok())
    CHECK(pixels->shape() == convlane::Dims({info->height, info->width, info->channels}));
  return 0;
}
