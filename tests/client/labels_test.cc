#include "client/draw/labels.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "client/draw/font.h"

namespace convlane {
namespace {

std::vector<uint8_t> Drawn(std::string_view text) { return Typeset(text, 16, 400).value().cover; }

TEST(Font, LettersBeyondAsciiAreTheirOwn) {
  std::set<std::vector<uint8_t>> all;
  for (const char* text : {"e", "?", "é", "ß", "Ж", "λ", "ש", "ع"}) all.insert(Drawn(text));
  EXPECT_EQ(all.size(), 8);
  EXPECT_EQ(Drawn("e\u0301"), Drawn("é"));
}

TEST(Font, ArabicIsJoined) { EXPECT_LT(Drawn("ببب").size(), 2 * Drawn("ب").size()); }

TEST(Font, TextStaysOneLineOfText) {
  EXPECT_EQ(Drawn("a\n\xff"), Drawn("a\\u000a?"));
  EXPECT_GT(Drawn("<b>a</b>").size(), 5 * Drawn("a").size());
  const Lettering cut = Typeset(std::string(1 << 20, 'x'), 16, 100).value();
  EXPECT_LE(cut.width, 100);
  EXPECT_EQ(cut.height, Typeset("x", 16, 100)->height);
}

TEST(Colours, DoNotRepeatEarly) {
  std::set<Colour> colours;
  for (int i = 0; i < kDistinctColours; ++i) colours.insert(DistinctColour(i));
  EXPECT_EQ(colours.size(), kDistinctColours);
  EXPECT_TRUE(colours.contains(DistinctColour(-1)));
}

// How many pixels of each colour the labels leave on a black picture.
std::map<Colour, int> Areas(const std::vector<Label>& labels) {
  Tensor rgb(TensorType::Make(DType::kUint8, {300, 400, 3}).value());
  std::ranges::fill(rgb.mutable_bytes(), std::byte{});
  Canvas canvas(rgb);
  EXPECT_TRUE(DrawLabels(labels, canvas).ok());
  std::map<Colour, int> areas;
  const std::span levels = rgb.values<uint8_t>();
  for (size_t i = 0; i < levels.size(); i += 3) ++areas[{levels[i], levels[i + 1], levels[i + 2]}];
  return areas;
}

TEST(Labels, OfOneSubjectDoNotCoverEachOther) {
  for (const Rectangle subject : {Rectangle{150, 120, 190, 180}, Rectangle{-9, -9, 1e30, 1e30}}) {
    std::vector<Label> labels;
    for (int i = 0; i < 4; ++i) labels.push_back({"a label", DistinctColour(i), subject});
    std::map<Colour, int> together = Areas(labels);
    for (const Label& label : labels) {
      EXPECT_GE(together[label.colour], Areas({label})[label.colour] - 10);
    }
  }
}

TEST(Labels, WithNoRoomAreLeftOutFromTheLast) {
  std::vector<Label> labels(200, {"a label", DistinctColour(1), {150, 120, 190, 180}});
  labels.front().colour = DistinctColour(0);
  labels.back().colour = DistinctColour(2);
  std::map<Colour, int> areas = Areas(labels);
  EXPECT_GT(areas[DistinctColour(0)], 300);
  EXPECT_EQ(areas[DistinctColour(2)], 0);
}

}  // namespace
}  // namespace convlane
