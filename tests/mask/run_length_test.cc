#include "media/mask/run_length.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <string_view>

namespace convlane::mask {
namespace {

using testing::HasSubstr;

// The expected counts are pycocotools'.
TEST(RunLength, CodesADiscAsCocoDoes) {
  constexpr std::string_view kCounts =
      "^47n06K4L4M2N2N2N2O0O100O10000O10000000000001O00001O001O001N2N2N2N3L4L5J]>";
  std::vector<uint8_t> disc;
  for (int y = 0; y < 40; ++y) {
    for (int x = 0; x < 50; ++x) disc.push_back((x - 20) * (x - 20) + (y - 25) * (y - 25) < 300);
  }
  EXPECT_EQ(Encode(disc, 40, 50), kCounts);
  EXPECT_EQ(Decode(kCounts, 40, 50).value(), disc);
}

TEST(RunLength, CodesFullAndEmptyMasks) {
  EXPECT_EQ(Encode(std::vector<uint8_t>(6, 255), 3, 2), "06");
  Encoder empty;
  for (int column = 0; column < 1920; ++column) {
    empty.Append(false, 1080);
    empty.Append(true, 0);
  }
  EXPECT_EQ(empty.Counts(), "PPYo1");
}

TEST(RunLength, DecodesWhatItEncodes) {
  std::mt19937 random(1);
  for (const double density : {0.001, 0.5, 0.999}) {
    std::bernoulli_distribution is_set(density);
    std::vector<uint8_t> pixels(size_t{97} * 131);
    for (uint8_t& pixel : pixels) pixel = is_set(random);
    EXPECT_EQ(Decode(Encode(pixels, 97, 131), 97, 131).value(), pixels);
  }
}

TEST(RunLength, RefusesBadCounts) {
  EXPECT_THAT(Decode("05", 3, 2).status().message(), HasSubstr("do not add up"));
  EXPECT_THAT(Decode("07", 3, 2).status().message(), HasSubstr("do not add up"));
  EXPECT_THAT(Decode("1O6", 3, 2).status().message(), HasSubstr("negative"));
  for (const std::string_view malformed : {"0P", "0 6", "0\xff", "PPPPPPPPPPPPPP0"}) {
    EXPECT_THAT(Decode(malformed, 3, 2).status().message(), HasSubstr("compressed form"));
  }
  EXPECT_THAT(Decode("0", -1, 2).status().message(), HasSubstr("each side"));
  EXPECT_THAT(Decode("0", 1, kMaxSide + 1).status().message(), HasSubstr("each side"));
}

}  // namespace
}  // namespace convlane::mask
