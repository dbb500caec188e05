#include "media/picture/picture.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/ops/errors.h"
#include "media/picture/codec.h"

namespace convlane {
namespace {

const Codec& CodecOf(PictureFormat format) {
  static constexpr std::array kCodecs = {&kJpegCodec, &kPngCodec, &kWebpCodec, &kBmpCodec,
                                         &kTiffCodec};
  return *kCodecs[static_cast<int>(format)];
}

bool SwapsAxes(int orientation) { return orientation >= 5; }

// From the stored size to the upright one, and back.
PictureInfo Turned(PictureInfo info) {
  if (SwapsAxes(info.orientation)) std::swap(info.height, info.width);
  return info;
}

TensorType TypeOf(const PictureInfo& info) {
  return TensorType::Make(info.dtype, {info.height, info.width, info.channels}).value();
}

template <int kPixelBytes>
void TurnUpright(const std::byte* stored, const PictureInfo& info, std::byte* upright) {
  // The steps through the stored pixels for one upright pixel to the right, and one down.
  const bool swaps = SwapsAxes(info.orientation);
  int64_t right = swaps ? info.height : 1;
  int64_t down = swaps ? 1 : info.width;
  int64_t first = 0;
  const int quarter = (info.orientation - 1) % 4;
  if (quarter == 1 || quarter == 2) {
    first += (info.width - 1) * right;
    right = -right;
  }
  if (quarter >= 2) {
    first += (info.height - 1) * down;
    down = -down;
  }
  // In strips, so that the stored rows that a transposition reads stay in the cache.
  constexpr int64_t kStrip = 64;
  for (int64_t strip = 0; strip < info.width; strip += kStrip) {
    const int64_t end = std::min<int64_t>(strip + kStrip, info.width);
    for (int64_t y = 0; y < info.height; ++y) {
      for (int64_t x = strip; x < end; ++x) {
        std::memcpy(upright + (y * info.width + x) * kPixelBytes,
                    stored + (first + y * down + x * right) * kPixelBytes, kPixelBytes);
      }
    }
  }
}

absl::Status DecodeUpright(std::span<const std::byte> file, const PictureInfo& info,
                           std::byte* pixels) {
  const Codec& codec = CodecOf(info.format);
  if (info.orientation == 1) return codec.decode(file, info, pixels);
  Tensor stored(TypeOf(info));
  RETURN_IF_ERROR(codec.decode(file, Turned(info), stored.mutable_bytes().data()));
  const bool wide = info.dtype == DType::kUint16;
  const auto turn = info.channels == 1 ? (wide ? TurnUpright<2> : TurnUpright<1>)
                                       : (wide ? TurnUpright<6> : TurnUpright<3>);
  turn(stored.bytes().data(), info, pixels);
  return absl::OkStatus();
}

template <class Sample>
void ToRgb(std::span<const Sample> samples, int channels, std::byte* rgb) {
  for (const Sample sample : samples) {
    const int level = sizeof(Sample) == 1 ? sample : (sample + 128) / 257;
    rgb = std::fill_n(rgb, 3 / channels, static_cast<std::byte>(level));
  }
}

}  // namespace

absl::Status CheckPictureSize(int64_t width, int64_t height) {
  if (width < 1 || height < 1) return Invalid("the picture has ", width, "x", height, " pixels");
  if (width <= kMaxPicturePixels / height) return absl::OkStatus();
  return Invalid("the picture has ", width, "x", height, " pixels; the limit is ",
                 kMaxPicturePixels, " in all");
}

absl::Status PictureCutShort(PictureFormat format) {
  return Invalid("the ", ToString(format), " is cut short");
}

absl::Status DamagedPicture(PictureFormat format, std::string_view sign) {
  return Invalid("the ", ToString(format), " is damaged: ", sign);
}

absl::StatusOr<PictureInfo> ReadPictureInfo(std::span<const std::byte> file) {
  const std::optional<PictureFormat> format = DetectPictureFormat(file);
  if (!format) {
    return Invalid(
        "the picture (", file.size(), " bytes) ",
        DescribeOtherFormat(file).value_or(absl::StrCat("is not a ", kPictureFormats, " file")));
  }
  ASSIGN_OR_RETURN(const PictureInfo stored, CodecOf(*format).read_header(file));
  RETURN_IF_ERROR(CheckPictureSize(stored.width, stored.height));
  return Turned(stored);
}

int64_t DecodingBytes(const PictureInfo& info) {
  return TypeOf(info).bytes() * (info.orientation == 1 ? 1 : 2) + info.working_bytes;
}

absl::StatusOr<Tensor> DecodePicture(std::span<const std::byte> file) {
  ASSIGN_OR_RETURN(const PictureInfo info, ReadPictureInfo(file));
  Tensor pixels(TypeOf(info));
  RETURN_IF_ERROR(DecodeUpright(file, info, pixels.mutable_bytes().data()));
  return pixels;
}

absl::Status DecodePictureToRgb(std::span<const std::byte> file, std::span<std::byte> rgb) {
  ASSIGN_OR_RETURN(const PictureInfo info, ReadPictureInfo(file));
  const TensorType type = TypeOf({.height = info.height, .width = info.width});
  if (std::ssize(rgb) != type.bytes()) {
    return absl::InvalidArgumentError(absl::StrCat("the buffer has ", rgb.size(), " bytes; ",
                                                   ToString(type), " needs ", type.bytes()));
  }
  if (type == TypeOf(info)) return DecodeUpright(file, info, rgb.data());
  ASSIGN_OR_RETURN(const Tensor pixels, DecodePicture(file));
  if (info.dtype == DType::kUint8) {
    ToRgb(pixels.values<uint8_t>(), info.channels, rgb.data());
  } else {
    ToRgb(pixels.values<uint16_t>(), info.channels, rgb.data());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<std::byte>> EncodePicture(const Tensor& pixels, PictureFormat format) {
  if (CodecOf(format).encode == nullptr) {
    return Invalid("pictures are saved as JPEG or PNG, not as ", ToString(format));
  }
  const bool png = format == PictureFormat::kPng;
  Dims shape = pixels.shape();
  if (shape.size() == 2) shape.push_back(1);
  const bool shape_fits =
      shape.size() == 3 && (shape[2] == 1 || shape[2] == 3) && Product(shape) > 0;
  const bool type_fits =
      pixels.dtype() == DType::kUint8 || (png && pixels.dtype() == DType::kUint16);
  if (!shape_fits || !type_fits) {
    return absl::InvalidArgumentError(
        absl::StrCat(png ? "a PNG holds UINT8 or UINT16" : "a JPEG holds UINT8",
                     " [height, width, 1 or 3], not ", ToString(pixels.type())));
  }
  return CodecOf(format).encode({.format = format,
                                 .height = static_cast<int>(shape[0]),
                                 .width = static_cast<int>(shape[1]),
                                 .channels = static_cast<int>(shape[2]),
                                 .dtype = pixels.dtype()},
                                pixels.bytes().data());
}

}  // namespace convlane
