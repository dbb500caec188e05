// A JPEG whose pixels are all there is read, and one that is provably damaged is refused.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "media/picture/picture.h"
#include "tests/picture/intact_jpeg.h"
#include "tests/picture/jpeg_files.h"

namespace convlane {
namespace {

using namespace std::string_view_literals;
using ::testing::HasSubstr;

void Progressive(jpeg_compress_struct& jpeg) { jpeg_simple_progression(&jpeg); }
void Grey(jpeg_compress_struct& jpeg) { jpeg_set_colorspace(&jpeg, JCS_GRAYSCALE); }
void ScanForEachComponent(jpeg_compress_struct& jpeg) {
  static constexpr jpeg_scan_info kScans[] = {
      {1, {0}, 0, 63, 0, 0}, {1, {1}, 0, 63, 0, 0}, {1, {2}, 0, 63, 0, 0}};
  jpeg.scan_info = kScans;
  jpeg.num_scans = 3;
}

const std::map<std::string, Tweak> kKinds = {
    {"plain", {}},
    {"full_chroma", Sampling(1, 1)},
    {"quarter_chroma", Sampling(4, 1)},
    {"own_codes", OwnCodes},
    {"restarts", Restarts},
    {"long_restarts", [](auto& jpeg) { jpeg.restart_in_rows = 3; }},
    {"grey", Grey},
    {"three_scans", ScanForEachComponent},
    {"progressive", Progressive},
    {"progressive_restarts",
     [](auto& jpeg) {
       Progressive(jpeg);
       jpeg.restart_in_rows = 1;
     }},
};

Bytes BytesOf(std::string_view text) {
  const std::span bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

// With `bytes` in place of the `size` from `at` on.
Bytes Spliced(Bytes file, size_t at, size_t size, const Bytes& bytes) {
  file.insert(file.erase(file.begin() + at, file.begin() + at + size), bytes.begin(), bytes.end());
  return file;
}

class JpegCheck : public testing::TestWithParam<std::pair<const std::string, Tweak>> {
 protected:
  void ExpectRead(const Bytes& file) const {
    const absl::StatusOr<Tensor> decoded = DecodePicture(file);
    ASSERT_EQ(decoded.status(), absl::OkStatus());
    EXPECT_TRUE(std::ranges::equal(decoded->bytes(), pixels_.bytes()));
  }

  static bool IsRefusedOnBothPaths(const Bytes& file) {
    return absl::IsInvalidArgument(DecodePicture(file).status()) && !IntactBaselineJpeg(file);
  }

  const Bytes file_ = Jpeg(200, 180, 85, GetParam().second);
  const Tensor pixels_ = DecodePicture(file_).value();
  const size_t end_marker_ = file_.size() - 2;
};

TEST_P(JpegCheck, ReadsEveryQuality) {
  for (const int quality : {1, 20, 50, 100}) {
    for (const int flat_rows : {0, 20, 41}) {
      EXPECT_EQ(DecodePicture(Jpeg(67, 41, quality, GetParam().second, flat_rows)).status(),
                absl::OkStatus())
          << quality << " " << flat_rows;
    }
  }
}

TEST_P(JpegCheck, NeedsNoEndMarker) {
  for (const std::string_view trailer :
       {""sv, "\xFF"sv, "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"sv, "\xFF\xD8\xFF\xE0 the next frame"sv,
        "\0\0\1\2\x0E\0\0\0Motion_Photo\0\0\0\x18, a video\xFF\xC4\7\0SEFT"sv}) {
    ExpectRead(Spliced(file_, end_marker_, 2, BytesOf(trailer)));
  }
}

TEST_P(JpegCheck, PaddingIsNotDamage) {
  for (const Bytes& padding :
       {Bytes(1), Bytes(3000), Bytes(7, std::byte{0xFF}), Bytes(200, std::byte{0x55}),
        BytesOf("\x12\xA7"), BytesOf("stale bytes of a buffer")}) {
    ExpectRead(Spliced(file_, end_marker_, 0, padding));
    if (padding.size() > 7) continue;
    Bytes padded = file_;
    for (size_t at = end_marker_; at > 700; --at) {
      const bool is_restart =
          file_[at] == std::byte{0xFF} && (file_[at + 1] & std::byte{0xF8}) == std::byte{0xD0};
      if (is_restart) padded = Spliced(padded, at, 0, padding);
    }
    ExpectRead(padded);
  }
}

TEST_P(JpegCheck, RefusesPacketsThatWereRepeatedLostOrZeroed) {
  constexpr size_t kPacket = 1400;
  for (size_t at = 700; at + kPacket < end_marker_; at += 211) {
    const Bytes packet(file_.begin() + at, file_.begin() + at + kPacket);
    Bytes repeated = Spliced(file_, at, 0, packet);
    if (DecodePicture(repeated).ok()) {  // The repeat began between two scans, and spoils neither.
      ExpectRead(repeated);
      continue;
    }
    EXPECT_TRUE(IsRefusedOnBothPaths(repeated)) << at;
    repeated.resize(repeated.size() - 2);
    EXPECT_TRUE(IsRefusedOnBothPaths(repeated)) << at << ", with no end marker";
    EXPECT_TRUE(IsRefusedOnBothPaths(Spliced(file_, at, kPacket, {}))) << at;
    EXPECT_TRUE(IsRefusedOnBothPaths(Spliced(file_, at, kPacket, Bytes(kPacket)))) << at;
  }
}

// As a buffer is that was never filled.
TEST_P(JpegCheck, RefusesAnEndOfZeros) {
  for (size_t at = 700; at + 100 < end_marker_; at += 211) {
    EXPECT_TRUE(IsRefusedOnBothPaths(Spliced(file_, at, file_.size() - at, Bytes(50000)))) << at;
    EXPECT_TRUE(IsRefusedOnBothPaths(Spliced(file_, at, end_marker_ - at, Bytes(50000)))) << at;
  }
}

TEST_P(JpegCheck, RefusesACutBetweenScans) {
  for (size_t at = 3; at < end_marker_; ++at) {
    if (file_[at] != std::byte{0xFF} || file_[at + 1] == std::byte{0}) continue;
    EXPECT_THAT(DecodePicture(std::span(file_).first(at)).status().message(),
                HasSubstr("cut short"))
        << at;
  }
}

INSTANTIATE_TEST_SUITE_P(Kinds, JpegCheck, testing::ValuesIn(kKinds),
                         [](const auto& info) { return info.param.first; });

TEST(JpegCheckOfCodes, RefusesWhatLibjpegPassesOver) {
  const std::string zeros = "00000000 00000001 00000001 00000001 ";  // A DC of 0, and 48 zeros.
  const std::string down = "00000001 01111111111 00000000 ";         // By 1,024.
  const std::string same = "00000000 00000000 ";
  EXPECT_EQ(DecodePicture(HandMade({}, zeros + "00000010 1", 1)).status(), absl::OkStatus());
  for (const Bytes& file : {HandMade({.ac = {0x00, 0xF0, 0xF1}}, zeros + "00000010 1", 1),
                            HandMade({}, absl::StrCat(down, same, same, down), 4)}) {
    EXPECT_THAT(DecodePicture(file).status().message(), HasSubstr("a code that no picture gives"));
    EXPECT_FALSE(IntactBaselineJpeg(file));
  }
}

TEST(JpegCheckOfCodes, RefusesAFileThatLacksAComponent) {
  const Bytes file = Jpeg(40, 40, 75, ScanForEachComponent);
  const size_t last_scan = std::ranges::find_end(file, BytesOf("\xFF\xDA")).begin() - file.begin();
  EXPECT_THAT(
      DecodePicture(Spliced(file, last_scan, file.size() - 2 - last_scan, {})).status().message(),
      HasSubstr("cut short"));
}

TEST(JpegCheckOfCodes, LeavesArithmeticCodingToLibjpeg) {
  const Bytes file = Jpeg(200, 180, 85, [](auto& jpeg) { jpeg.arith_code = TRUE; });
  EXPECT_EQ(DecodePicture(file).value().ToInts(),
            DecodePicture(Jpeg(200, 180, 85)).value().ToInts());
  EXPECT_FALSE(DecodePicture(std::span(file).first(file.size() / 2)).ok());
  EXPECT_FALSE(DecodePicture(Spliced(file, file.size() - 2, 0, Bytes(1400, std::byte{7}))).ok());
}

}  // namespace
}  // namespace convlane
