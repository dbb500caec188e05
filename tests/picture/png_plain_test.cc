#include "media/picture/png_plain.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <zlib.h>

#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace convlane {
namespace {

constexpr int kRows = 11;

std::string BigEndian(size_t number) {
  return {char(number >> 24), char(number >> 16), char(number >> 8), char(number)};
}

std::string Chunk(const std::string& type_and_data) {
  const auto* bytes = reinterpret_cast<const Bytef*>(type_and_data.data());
  return BigEndian(type_and_data.size() - 4) + type_and_data +
         BigEndian(crc32(0, bytes, type_and_data.size()));
}

struct Kind {
  int width;
  int depth;
  int channels;
};

// Any bytes are a filtered row. Few values make the ties that Paeth's filter must break.
std::string Png(const Kind& kind, int first_filter, int values = 256, int filters = 5) {
  std::mt19937 random(first_filter);
  std::string rows;
  for (int y = 0; y < kRows; ++y) {
    rows += char((first_filter + y) % filters);
    for (int i = 0; i < kind.width * kind.channels * kind.depth / 8; ++i) {
      rows += char(random() % values - 1);
    }
  }
  uLongf size = compressBound(rows.size());
  std::string stream(size, 0);
  compress(reinterpret_cast<Bytef*>(stream.data()), &size,
           reinterpret_cast<const Bytef*>(rows.data()), rows.size());
  stream.resize(size);
  constexpr char kColourTypes[] = {0, 4, 2, 6};
  const std::string header = {char(kind.depth), kColourTypes[kind.channels - 1], 0, 0, 0};
  return "\x89PNG\r\n\x1a\n" + Chunk("IHDR" + BigEndian(kind.width) + BigEndian(kRows) + header) +
         Chunk("IDAT" + stream.substr(0, 5)) + Chunk("IDAT") + Chunk("IDAT" + stream.substr(5)) +
         Chunk("IEND");
}

std::span<const std::byte> BytesOf(std::string_view file) { return std::as_bytes(std::span(file)); }

// Empty if the file is left to libpng.
std::vector<std::byte> Plain(std::span<const std::byte> file) {
  const PictureInfo info = ReadPictureInfo(file).value();
  std::vector<std::byte> pixels(info.pixels() * info.channels * SizeOf(info.dtype));
  if (!DecodePlainPng(file, info, pixels.data())) pixels.clear();
  return pixels;
}

void ExpectAsLibpng(const std::string& file) {
  const auto without_last_checksum = BytesOf(file).first(file.size() - 16);
  ASSERT_TRUE(Plain(without_last_checksum).empty());
  const Tensor expected = DecodePicture(without_last_checksum).value();
  EXPECT_THAT(Plain(BytesOf(file)), testing::ElementsAreArray(expected.bytes()));
}

TEST(PlainPng, EveryFilterAndKindOfPixelIsReadAsByLibpng) {
  for (const int width : {1, 37}) {
    for (const int depth : {8, 16}) {
      for (int channels = 1; channels <= 4; ++channels) {
        for (int first_filter = 0; first_filter < 5; ++first_filter) {
          SCOPED_TRACE(testing::PrintToString(std::tuple(width, depth, channels, first_filter)));
          ExpectAsLibpng(Png({width, depth, channels}, first_filter));
          ExpectAsLibpng(Png({width, depth, channels}, first_filter, 3));
        }
      }
    }
  }
}

TEST(PlainPng, AnUnknownFilterIsRefused) {
  const std::string file = Png({9, 8, 3}, 0, 256, 6);
  EXPECT_THAT(DecodePicture(BytesOf(file)).status().message(), testing::HasSubstr("filter"));
}

TEST(PlainPng, AnyChangedByteOfThePixelsChunksIsLeftToLibpng) {
  const std::string file = Png({9, 8, 3}, 0);
  for (size_t at = file.find("IDAT") + 4; at < file.size() - 12; ++at) {
    std::string changed = file;
    changed[at] ^= 4;
    EXPECT_TRUE(Plain(BytesOf(changed)).empty()) << at;
  }
}

TEST(PlainPng, ItsCopyOfTheRowsIsCharged) {
  const std::string file = Png({100, 8, 4}, 0);
  EXPECT_GT(DecodingBytes(ReadPictureInfo(BytesOf(file)).value()), kRows * 100 * (3 + 4));
}

}  // namespace
}  // namespace convlane
