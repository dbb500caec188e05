// Headers, EXIF data and the walk over a JPEG's scan, with libjpeg as the walk's judge.
#include "absl/log/check.h"
#include "media/picture/codec.h"
#include "media/picture/jpeg_scan.h"
#include "media/picture/picture.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto file = std::as_bytes(std::span(data, size));
  const int orientation = convlane::ExifOrientation(file);
  CHECK(orientation >= 1 && orientation <= 8);

  const auto intact = convlane::IntactBaselineJpeg(file);
  const auto info = convlane::ReadPictureInfo(file);
  if (!info.ok() || info->pixels() > 1 << 16) return 0;
  const auto pixels = convlane::DecodePicture(file);
  if (intact) CHECK_OK(pixels.status());
  if (pixels.ok())
    CHECK(pixels->shape() == convlane::Dims({info->height, info->width, info->channels}));
  return 0;
}
