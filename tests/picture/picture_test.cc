// tests/e2e/clients/test_pictures.py compares the kinds of file that we cannot write with Pillow.
#include "media/picture/picture.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <zlib.h>

#include <algorithm>
#include <initializer_list>
#include <random>

namespace convlane {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Bytes = std::vector<std::byte>;

Tensor Ramp(DType dtype, const Dims& shape) {
  Tensor tensor(TensorType::Make(dtype, shape).value());
  const std::span bytes = tensor.mutable_bytes();
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = std::byte(i * 250 / bytes.size());
  return tensor;
}

Bytes Encoded(PictureFormat format, const Dims& shape = {19, 33, 3}) {
  return EncodePicture(Ramp(DType::kUint8, shape), format).value();
}

Bytes BytesOf(std::initializer_list<int> values) {
  Bytes bytes;
  for (const int value : values) bytes.push_back(std::byte(value));
  return bytes;
}

Bytes Inserted(Bytes file, size_t at, const Bytes& bytes) {
  file.insert(file.begin() + at, bytes.begin(), bytes.end());
  return file;
}

size_t MarkerAt(const Bytes& jpeg, int marker) {
  return std::ranges::search(jpeg, BytesOf({0xff, marker})).begin() - jpeg.begin();
}

TEST(Picture, PngKeepsEveryBit) {
  for (const DType dtype : {DType::kUint8, DType::kUint16}) {
    for (const int channels : {1, 3}) {
      const Tensor pixels = Ramp(dtype, {5, 7, channels});
      const Tensor decoded = DecodePicture(*EncodePicture(pixels, PictureFormat::kPng)).value();
      EXPECT_EQ(decoded.type(), pixels.type());
      EXPECT_EQ(decoded.ToInts(), pixels.ToInts());
    }
  }
}

TEST(Picture, JpegKeepsASmoothPicture) {
  const Tensor decoded = DecodePicture(Encoded(PictureFormat::kJpeg)).value();
  EXPECT_THAT(decoded.shape(), ElementsAre(19, 33, 3));
  EXPECT_THAT(decoded.ToFloats(), testing::Pointwise(testing::FloatNear(3),
                                                     Ramp(DType::kUint8, {19, 33, 3}).ToFloats()));
}

TEST(Picture, RgbRepeatsGreyAndRoundsSixteenBits) {
  Tensor grey(TensorType::Make(DType::kUint16, {1, 3}).value());
  std::ranges::copy(std::array<uint16_t, 3>{128, 129, 65535},
                    grey.mutable_values<uint16_t>().data());
  Bytes rgb(9);
  ASSERT_TRUE(DecodePictureToRgb(*EncodePicture(grey, PictureFormat::kPng), rgb).ok());
  EXPECT_EQ(rgb, BytesOf({0, 0, 0, 1, 1, 1, 255, 255, 255}));
}

TEST(Picture, RgbRefusesABufferOfAnotherSize) {
  Bytes rgb(19 * 33);
  EXPECT_THAT(DecodePictureToRgb(Encoded(PictureFormat::kJpeg, {19, 33}), rgb).message(),
              HasSubstr("has 627 bytes; UINT8 [19, 33, 3] needs 1881"));
}

TEST(Picture, ACutIsAnErrorUnlessEveryPixelIsThere) {
  // A JPEG's end marker; a PNG's two checksums and its end chunk.
  for (const auto [format, after_pixels] :
       {std::pair(PictureFormat::kJpeg, 2), {PictureFormat::kPng, 20}}) {
    const Bytes file = Encoded(format);
    const std::vector<int64_t> pixels = DecodePicture(file).value().ToInts();
    for (size_t size = 8; size < file.size(); ++size) {
      const absl::StatusOr<Tensor> decoded = DecodePicture(std::span(file).first(size));
      if (decoded.ok()) {
        ASSERT_EQ(decoded->ToInts(), pixels) << size << " of " << file.size();
      } else {
        ASSERT_LT(size + after_pixels, file.size()) << decoded.status();
        ASSERT_THAT(decoded.status().message(), HasSubstr("cut short")) << size;
      }
    }
  }
}

TEST(Picture, APngsChecksumCountsAlsoInAChunkOfItsOwn) {
  const Bytes file = Encoded(PictureFormat::kPng);
  const auto chunk = [](Bytes data) {
    const auto big_endian = [](uint32_t value) {
      return BytesOf(
          {int(value >> 24), int(value >> 16 & 255), int(value >> 8 & 255), int(value & 255)});
    };
    const Bytes size = big_endian(data.size());
    data = Inserted(data, 0, BytesOf({'I', 'D', 'A', 'T'}));
    const uint32_t crc = crc32(0, reinterpret_cast<const Bytef*>(data.data()), data.size());
    return Inserted(Inserted(data, data.size(), big_endian(crc)), 0, size);
  };
  const auto with_checksum = [&](Bytes checksum) {
    constexpr int kHeaderBytes = 33;
    Bytes split(file.begin(), file.begin() + kHeaderBytes);
    for (const Bytes& part : {chunk({file.begin() + kHeaderBytes + 8, file.end() - 20}),
                              chunk(std::move(checksum)), Bytes(file.end() - 12, file.end())}) {
      split = Inserted(split, split.size(), part);
    }
    return DecodePicture(split).status();
  };
  EXPECT_EQ(with_checksum({file.end() - 20, file.end() - 16}), absl::OkStatus());
  EXPECT_THAT(with_checksum(Bytes(4)).message(), HasSubstr("IDAT"));
}

TEST(Picture, DamageGivesAnErrorOrAPictureOfTheStatedSize) {
  std::mt19937 random(1);
  for (const PictureFormat format : {PictureFormat::kJpeg, PictureFormat::kPng}) {
    for (int trial = 0; trial < 300; ++trial) {
      Bytes file = Encoded(format);
      file[random() % file.size()] ^= std::byte(1 << random() % 8);
      const absl::StatusOr<Tensor> decoded = DecodePicture(file);
      if (decoded.ok()) {
        EXPECT_EQ(decoded->type().elements(), ReadPictureInfo(file)->pixels() * 3);
      } else {
        EXPECT_TRUE(absl::IsInvalidArgument(decoded.status())) << decoded.status();
      }
    }
  }
}

TEST(Picture, AWebcamsPaddingIsHarmless) {
  const Bytes file = Encoded(PictureFormat::kJpeg);
  EXPECT_EQ(DecodePicture(Inserted(file, file.size() - 2, Bytes(40))).value().ToInts(),
            DecodePicture(file).value().ToInts());
}

TEST(Picture, AnMjpegFrameNeedsNoHuffmanTables) {
  const Bytes file = Encoded(PictureFormat::kJpeg);
  Bytes bare = file;
  bare.erase(bare.begin() + MarkerAt(file, 0xc4), bare.begin() + MarkerAt(file, 0xda));
  ASSERT_LT(bare.size() + 400, file.size());
  EXPECT_EQ(DecodePicture(bare).value().ToInts(), DecodePicture(file).value().ToInts());
}

TEST(Picture, TooManyPixelsAreRefusedFromTheHeader) {
  Bytes file = Encoded(PictureFormat::kJpeg);
  std::ranges::copy(BytesOf({0xea, 0x60, 0xea, 0x60}), file.begin() + MarkerAt(file, 0xc0) + 5);
  EXPECT_THAT(ReadPictureInfo(file).status().message(), HasSubstr("60000x60000 pixels; the limit"));
}

TEST(Picture, ExifIsReadWithinItsBounds) {
  const auto info = [](int directory, int orientation) {
    const Bytes exif =
        BytesOf({0xff, 0xe1, 0,  30, 'E',       'x', 'i', 'f', 0,           0,  //
                 'I',  'I',  42, 0,  directory, 0,   0,   0,   9,           0,  //
                 0x12, 1,    3,  0,  1,         0,   0,   0,   orientation, 0, 0, 0});
    return ReadPictureInfo(Inserted(Encoded(PictureFormat::kJpeg), 2, exif)).value();
  };
  EXPECT_EQ(info(8, 6).orientation, 6);
  EXPECT_EQ(info(8, 6).height, 33);
  EXPECT_EQ(info(8, 9).orientation, 1);
  EXPECT_EQ(info(250, 6).orientation, 1);
}

TEST(Picture, RefusesWhatAFormatCannotHold) {
  EXPECT_THAT(
      EncodePicture(Ramp(DType::kUint8, {2, 2, 12}), PictureFormat::kPng).status().message(),
      HasSubstr("not UINT8 [2, 2, 12]"));
  EXPECT_FALSE(EncodePicture(Ramp(DType::kUint16, {2, 2}), PictureFormat::kJpeg).ok());
  EXPECT_FALSE(EncodePicture(Ramp(DType::kUint8, {1, 70000}), PictureFormat::kJpeg).ok());
  EXPECT_THAT(DecodePicture(BytesOf({'G', 'I', 'F'})).status().message(),
              HasSubstr("is not a JPEG"));
}

}  // namespace
}  // namespace convlane
