#include "media/picture/jpeg_scan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <string>
#include <vector>

#include "media/picture/picture.h"
#include "tests/picture/intact_jpeg.h"
#include "tests/picture/jpeg_files.h"

namespace convlane {
namespace {

struct HostGuesser {
  void operator()(const JpegWalk& walk) const {
    for (int i = 0, stop = 0; i < walk.stretch_count; stop = walk.stretches[i++].stop) {
      walk.stretches[i] = walk.Guess(walk.stretches[i]);
      ++(walk.stretches[i].begin == stop ? right : wrong);
    }
  }

  mutable int right = 0;
  mutable int wrong = 0;
};

// Guesses, right or wrong, must not change the verdict.
std::optional<std::span<const std::byte>> Vouched(std::span<const std::byte> file) {
  const auto intact = IntactBaselineJpeg(file);
  EXPECT_EQ(IntactBaselineJpeg(file, HostGuesser()).has_value(), intact.has_value());
  return intact;
}

TEST(JpegScan, VouchesForBaselineFiles) {
  for (const Tweak& tweak :
       {Tweak(), Sampling(1, 1), Sampling(2, 1), Tweak(Restarts), Tweak(OwnCodes)}) {
    for (const int quality : {5, 75, 100}) {
      for (const int width : {1, 64, 131}) {
        Bytes file = Jpeg(width, 50, quality, tweak);
        const size_t size = file.size();
        file.resize(size + 9);  // As webcams pad their frames.
        EXPECT_EQ(Vouched(file).value_or(file).size(), size) << quality << " " << width;
      }
    }
  }
}

// Large files are walked in stretches, from guesses that a flat area defeats.
TEST(JpegScan, VouchesForLargeFiles) {
  const Tweak long_intervals = [](auto& jpeg) { jpeg.restart_in_rows = 5; };
  for (const Tweak& tweak : {Tweak(), Sampling(1, 1), Tweak(OwnCodes), long_intervals}) {
    for (const int flat_rows : {0, 600, 640}) {
      EXPECT_TRUE(Vouched(Jpeg(640, 640, 90, tweak, flat_rows))) << flat_rows;
    }
  }
}

TEST(JpegScan, GuessesNearlyEveryStretchOfADetailedPicture) {
  const HostGuesser guesser;
  EXPECT_TRUE(IntactBaselineJpeg(Jpeg(640, 640, 75), std::cref(guesser)));
  EXPECT_GT(guesser.right, 9 * guesser.wrong);
}

TEST(JpegScan, GivesUpWhenTooMuchIsLeftToWalk) {
  const Bytes file = Jpeg(640, 640, 75);
  const JpegCodes codes = ReadBaselineJpeg(file).value().codes;
  const int half = codes.walk().bits / 2;
  EXPECT_FALSE(codes.HoldsItsUnits(half));
  HostGuesser()(codes.walk());
  EXPECT_TRUE(codes.HoldsItsUnits(half));
}

TEST(JpegScan, AddsDcValuesUpAcrossStretches) {
  const std::string same = "00000000 00000000 ";
  const std::string down = "00000001 01111111111 00000000 ";  // By 1,024.
  const std::string up = "00000001 10000000000 00000000 ";
  for (int component = 0; component < 3; ++component) {
    const auto file = [&](const std::string& first, const std::string& last) {
      std::string bits;
      for (int block = 0; block < 3000; ++block) {
        bits += block == component ? first : block == 2997 + component ? last : same;
      }
      return HandMade({}, bits, 3000, 1000);
    };
    EXPECT_TRUE(Vouched(file(down, up))) << component;
    EXPECT_FALSE(Vouched(file(down, down))) << component;
    EXPECT_FALSE(Vouched(file(up, up))) << component;
  }
}

TEST(JpegScan, CompletesAWebcamsFrameAndNoOther) {
  const Bytes webcam = Jpeg(70, 20, 60, [](jpeg_compress_struct& jpeg) {
    Sampling(2, 1)(jpeg);
    for (int side = 0; side < 2; ++side) {
      jpeg.dc_huff_tbl_ptrs[side]->sent_table = jpeg.ac_huff_tbl_ptrs[side]->sent_table = TRUE;
    }
  });
  EXPECT_FALSE(Vouched(webcam));
  const Bytes completed = WithStandardTables(webcam);
  EXPECT_TRUE(Vouched(completed));
  EXPECT_TRUE(
      std::ranges::equal(DecodePicture(completed)->bytes(), DecodePicture(webcam)->bytes()));
  EXPECT_FALSE(Vouched(WithStandardTables(Jpeg(70, 20, 60, OwnCodes))));
}

TEST(JpegScan, LeavesOtherKindsAlone) {
  for (const Tweak& tweak :
       std::vector<Tweak>{Sampling(4, 1), [](auto& jpeg) { jpeg_simple_progression(&jpeg); },
                          [](auto& jpeg) { jpeg_set_colorspace(&jpeg, JCS_RGB); },
                          [](auto& jpeg) { jpeg_set_colorspace(&jpeg, JCS_GRAYSCALE); }}) {
    EXPECT_FALSE(Vouched(Jpeg(40, 40, 75, tweak)));
  }
}

TEST(JpegScan, LeavesWhatOnlyLibjpegIsKnownToTolerate) {
  const std::string zeros = "00000000 00000001 00000001 ";  // A DC of 0, and 32 zeros.
  EXPECT_TRUE(Vouched(HandMade({})));
  EXPECT_TRUE(Vouched(HandMade({}, "00000001 01111111111 00000000", 1)));  // -1024.
  EXPECT_TRUE(Vouched(HandMade({}, zeros + "00000001 00000010 1", 1)));

  for (int i = 0; const Bytes& file : {
                      HandMade({.dc = {0, 0}}),
                      HandMade({.ac = {0x00, 0x0B}}),
                      HandMade({.cr_tables = 0x00}),
                      HandMade({}, "00000001 01111111110 00000000", 1),  // -1025.
                      HandMade({}, zeros + "00000010 1 00000001", 1),
                  }) {
    EXPECT_EQ(DecodePicture(file).status(), absl::OkStatus()) << i;
    EXPECT_FALSE(Vouched(file)) << i;
    ++i;
  }
}

TEST(JpegScan, NoticesACutAtAnyByte) {
  for (const Tweak& tweak : {Tweak(), Tweak(Restarts)}) {
    const Bytes file = Jpeg(70, 20, 60, tweak);
    for (size_t size = 0; size < file.size() - 2; ++size) {
      Bytes cut(file.begin(), file.begin() + size);
      ASSERT_FALSE(Vouched(cut)) << size;
      cut.insert(cut.end(), file.end() - 2, file.end());
      ASSERT_FALSE(Vouched(cut)) << size;
    }
  }
}

TEST(JpegScan, VouchesForNoDamageThatLibjpegNotices) {
  const std::array files = {Jpeg(70, 20, 60, OwnCodes), Jpeg(200, 100, 90)};
  std::mt19937 random(2);
  int vouched = 0;
  for (int i = 0; i < 3000; ++i) {
    Bytes damaged = files[i % 3 == 0];
    const auto at = damaged.begin() + random() % (damaged.size() - 20);
    if (i % 2 == 0) {
      *at ^= std::byte(1 << random() % 8);
    } else {
      damaged.erase(at, at + 1 + random() % 16);
    }
    if (!ReadPictureInfo(damaged).ok() || !Vouched(damaged)) continue;
    ++vouched;
    ASSERT_EQ(DecodePicture(damaged).status(), absl::OkStatus()) << i;
  }
  EXPECT_GT(vouched, 100);  // A value's own bits can change unnoticed.
}

}  // namespace
}  // namespace convlane
