#include "server/pipelines/merge.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <string>
#include <vector>

#include "media/mask/run_length.h"
#include "server/pipelines/masks.h"
#include "server/request/objects.h"

namespace convlane::pipelines {
namespace {

using models::ToWire;
using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;
using Pixels = std::vector<uint8_t>;

// Each object in a tile of its own.
Outputs Found(const std::vector<Rectangle>& boxes, const std::vector<float>& scores,
              const std::vector<int32_t>& classes) {
  const int64_t count = std::ssize(boxes);
  return {ToWire("boxes", DType::kFloat32, {count, 4}, boxes),
          ToWire("scores", DType::kFloat32, {count}, scores),
          ToWire("classes", DType::kInt32, {count}, classes),
          ToWire("counts", DType::kInt32, {count}, std::vector<int32_t>(count, 1)),
          ToWire("truncated", DType::kBool, {count}, Pixels(count))};
}

void AddMasks(const std::vector<Mask>& masks, Outputs& found) {
  const int64_t count = std::ssize(masks);
  found.push_back({"masks"});
  found.push_back({"mask_sizes", "INT32", {count, 2}});
  found.push_back({"mask_regions", "FP32", {count, 4}});
  WriteMasks(masks, found);
}

template <class T>
std::vector<T> Values(const Outputs& found, std::string_view name) {
  return models::ValuesOf<T>(*models::FindOutput(found, name));
}

Pixels PixelsOf(const Mask& mask) {
  return *mask::Decode(mask.counts, mask.grid.rows, mask.grid.columns);
}

TEST(MergeTest, TheBestObjectTakesInThoseOfItsClassThatHalfOverlapIt) {
  Outputs found = Found({{5, 0, 30, 12}, {0, 0, 11, 10}, {0, 0, 11, 10}, {25, 0, 60, 10}},
                        {0.5, 0.9, 0.7, 0.6}, {1, 1, 2, 1});
  MergeObjects(0.25, found);
  EXPECT_THAT(
      Values<Rectangle>(found, "boxes"),
      ElementsAre(Rectangle{0, 0, 30, 12}, Rectangle{0, 0, 11, 10}, Rectangle{25, 0, 60, 10}));
  EXPECT_THAT(Values<float>(found, "scores"), ElementsAre(0.9F, 0.7F, 0.6F));
  EXPECT_THAT(Values<int32_t>(found, "counts"), ElementsAre(3));
  EXPECT_THAT(Values<uint8_t>(found, "truncated"), ElementsAre(0));
}

TEST(MergeTest, UnderALowThresholdDuplicatesAreDroppedAndNothingGrows) {
  Outputs found =
      Found({{0, 0, 10, 10}, {0, 0, 12, 10}, {0, 0, 50, 50}}, {0.9, 0.5, 0.02}, {0, 0, 0});
  MergeObjects(0.01, found);
  EXPECT_THAT(Values<Rectangle>(found, "boxes"),
              ElementsAre(Rectangle{0, 0, 10, 10}, Rectangle{0, 0, 50, 50}));
}

TEST(MergeTest, AWeakObjectThatOnlyATrackerWantsMakesNoneGrow) {
  Outputs found =
      Found({{0, 0, 10, 10}, {0, 0, 12, 10}, {0, 0, 50, 50}}, {0.9, 0.6, 0.2}, {0, 0, 0});
  MergeObjects(0.5, found);
  EXPECT_THAT(Values<Rectangle>(found, "boxes"), ElementsAre(Rectangle{0, 0, 12, 10}));
}

TEST(MergeTest, CornersGrowAtTheirAngle) {
  Outputs found = Found({{0, 0, 7, 7}, {1, 1, 11, 11}}, {0.9, 0.5}, {0, 0});
  found.push_back(ToWire<float>("corners", DType::kFloat32, {2, 4, 2},
                                {1, 0, 7, 6, 6, 7, 0, 1, 2, 1, 11, 10, 10, 11, 1, 2}));
  MergeObjects(0.25, found);
  EXPECT_THAT(Values<float>(found, "corners"),
              Pointwise(FloatNear(1e-4), {1, 0, 11, 10, 10, 11, 0, 1}));
}

TEST(MergeTest, SlantedNeighboursStayApart) {
  Outputs found = Found({{0, 0, 21, 21}, {4, 0, 25, 21}}, {0.9, 0.5}, {0, 0});
  found.push_back(ToWire<float>("corners", DType::kFloat32, {2, 4, 2},
                                {1, 0, 21, 20, 20, 21, 0, 1, 5, 0, 25, 20, 24, 21, 4, 1}));
  MergeObjects(0.25, found);
  EXPECT_THAT(Values<float>(found, "scores"), ElementsAre(0.9F, 0.5F));
}

TEST(MergeTest, MasksJoinOnTheFinestOfTheirGrids) {
  Outputs found = Found({{0, 0, 4, 2}, {2, 0, 6, 4}}, {0.9, 0.5}, {0, 0});
  AddMasks({{{2, 4, {0, 0, 4, 2}}, mask::Encode(Pixels{1, 1, 1, 0, 0, 1, 0, 0}, 2, 4)},
            {{2, 2, {2, 0, 6, 4}}, mask::Encode(Pixels{0, 1, 1, 1}, 2, 2)}},
           found);
  MergeObjects(0.25, found);
  const std::vector<Mask> masks = ReadMasks(found);
  ASSERT_EQ(masks.size(), 1);
  EXPECT_EQ(masks[0].grid.region, (Rectangle{0, 0, 6, 4}));
  EXPECT_THAT(PixelsOf(masks[0]), ElementsAre(1, 1, 1, 0, 1, 1,  //
                                              0, 1, 0, 0, 1, 1,  //
                                              0, 0, 1, 1, 1, 1,  //
                                              0, 0, 1, 1, 1, 1));
}

TEST(MergeTest, ARegionsMaskSpreadsOverTheFrame) {
  Outputs found = Found({{1, 1, 3, 3}}, {0.9}, {0});
  AddMasks({{{2, 2, {1, 1, 3, 3}}, mask::Encode(Pixels{1, 1, 0, 1}, 2, 2)}}, found);
  const auto refuse = [](int64_t) { return absl::ResourceExhaustedError("full"); };
  EXPECT_FALSE(SpreadMasks({.width = 4, .height = 3}, refuse, found).ok());
  ASSERT_TRUE(SpreadMasks({.width = 4, .height = 3}, models::Request().reserve, found).ok());
  EXPECT_THAT(PixelsOf(ReadMasks(found)[0]), ElementsAre(0, 0, 0, 0, 0, 1, 1, 0, 0, 0, 1, 0));
}

TEST(MergeTest, TooManyObjectsAreCutAndFlagged) {
  constexpr int kCount = 8193;
  Outputs found = Found(std::vector(kCount, Rectangle{0, 0, 1, 1}), std::vector(kCount, 0.5F),
                        std::vector<int32_t>(kCount));
  MergeObjects(0.25, found);
  EXPECT_THAT(Values<uint8_t>(found, "truncated"), ElementsAre(1));
}

}  // namespace
}  // namespace convlane::pipelines
