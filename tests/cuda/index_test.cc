// The index arithmetic that kernels share with the host.
#include <gtest/gtest.h>

#include <vector>

#include "kernels/cuda/common/views.h"

namespace convlane::cuda {
namespace {

View Image(DType dtype, Dims shape) {
  return View::ChannelsLast(TensorType::Make(dtype, std::move(shape)).value());
}

TEST(DivisorTest, IsExactAtTheEdges) {
  for (const int value : {1, 2, 3, 7, 640, 65'535, 65'537, 1 << 30, INT32_MAX}) {
    const int last_multiple = INT32_MAX / value * value;
    for (const int dividend : {0, value - 1, value, last_multiple - 1, last_multiple, INT32_MAX}) {
      const auto [quotient, remainder] = Divisor(value).Divide(dividend);
      EXPECT_EQ(quotient, dividend / value);
      EXPECT_EQ(remainder, dividend % value);
    }
  }
}

TEST(WalkTest, FollowsReversedAndRepeatedAxes) {
  const std::vector<View> views = {{.shape = {2, 3, 5}, .strides = {-20, 0, 4}}};
  const Walk<1> walk = MakeWalk<1>(views);
  ASSERT_EQ(walk.count, 30);
  for (int i = 0; i < walk.count; ++i) EXPECT_EQ(walk.At(i)[0], i / 15 * -20 + i % 5 * 4);
}

TEST(WalkTest, OffsetsPassThirtyTwoBits) {
  const std::vector<View> views = {{.shape = {9, 2}, .strides = {1 << 30, 1}}};
  EXPECT_EQ(MakeWalk<1>(views).At(17)[0], (int64_t{8} << 30) + 1);
}

TEST(PacksTest, NeedAlignedSlices) {
  const View halves = Image(DType::kFloat16, {1, 32, 3, 3});
  EXPECT_TRUE(HasPacks(halves.Sliced(1, 8, 16), 1, 8));
  EXPECT_FALSE(HasPacks(halves.Sliced(1, 4, 16), 1, 8));
  EXPECT_FALSE(HasPacks(halves.Sliced(1, 8, 12), 1, 8));
  EXPECT_FALSE(HasPacks(Image(DType::kFloat16, {1, 20, 3, 3}).Sliced(1, 0, 16), 1, 8));
  EXPECT_TRUE(HasPacks(Image(DType::kFloat32, {1, 20, 3, 3}).Sliced(1, 4, 16), 1, 8));
}

TEST(StripsTest, StoreEachValueOnce) {
  constexpr int kThreads = 32;
  const View image = Image(DType::kFloat32, {2, 5, 7, 13});
  const Strips strips = MakeStrips(image, image, {.chunk = 3, .rows = 1, .columns = 20});
  std::vector<int> stores(image.elements());
  for (int block = 0; block < TileCount(strips, image); ++block) {
    const Strips::Tile tile = strips.TileOf(block);
    for (int thread = 0; thread < kThreads; ++thread) {
      if (!strips.Stores(tile, thread)) continue;
      ++stores.at(OffsetOf(strips.ColumnOf(tile, thread), tile.top, StridesOf(image)));
    }
  }
  EXPECT_EQ(stores, std::vector(image.elements(), 1));
}

}  // namespace
}  // namespace convlane::cuda
