#include "kernels/ops/view.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "kernels/ops/program.h"
#include "tests/oracle/elements.h"
#include "tests/tester/random.h"

namespace convlane {
namespace {

using test::Random;

TensorType Type(Dims shape, DType dtype = DType::kFloat32) {
  return TensorType::Make(dtype, std::move(shape)).value();
}

// In row-major order.
std::vector<int64_t> Offsets(const View& view) {
  std::vector<int64_t> offsets;
  oracle::ForEachIndex(view.shape, 1, [&](const oracle::Index& index) {
    offsets.push_back(oracle::OffsetOf(view, index));
  });
  return offsets;
}

View RandomSlice(View view, int axis, Random& random) {
  const int64_t step = random.Pick({1, 1, 2, 3});
  const int64_t start = random.Int(0, view.shape[axis] - 1);
  const int64_t count = random.Int(1, (view.shape[axis] - 1 - start) / step + 1);
  view = view.Sliced(axis, start, count, step);
  return random.OneIn(4) ? view.Sliced(axis, count - 1, count, -1) : view;
}

View Scrambled(View view, Random& random) {
  Dims order(view.rank());
  std::iota(order.begin(), order.end(), 0);
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (random.OneIn(3)) view = RandomSlice(view, axis, random);
    if (random.OneIn(3)) std::swap(order[axis], order[random.Int(0, axis)]);
  }
  return view.Transposed(order);
}

Dims RandomShape(Random& random) {
  Dims shape(random.Int(1, 4));
  for (int64_t& size : shape) size = random.Int(1, 6);
  return shape;
}

bool ShareAByte(const View& a, const View& b) {
  std::set<int64_t> bytes;
  for (const int64_t offset : Offsets(a)) {
    for (int i = 0; i < SizeOf(a.dtype); ++i) bytes.insert(offset * SizeOf(a.dtype) + i);
  }
  return std::ranges::any_of(Offsets(b), [&](int64_t offset) {
    const auto next = bytes.lower_bound(offset * SizeOf(b.dtype));
    return next != bytes.end() && *next < (offset + 1) * SizeOf(b.dtype);
  });
}

TEST(ViewTest, ChannelsLastPadsEachPixel) {
  const View view = View::ChannelsLast(Type({2, 3, 4, 5}, DType::kFloat16), 8);
  EXPECT_EQ(view.strides, (Dims{160, 1, 40, 8}));
  EXPECT_EQ(view.PixelStride(), 8);
  EXPECT_EQ(view.BytesNeeded(), (39 * 8 + 3) * 2);
  EXPECT_FALSE(view.IsDense());
}

TEST(ViewTest, OnlyEvenlySpacedPixelsHaveAStride) {
  const View view = View::ChannelsLast(Type({2, 16, 4, 6}));
  EXPECT_EQ(view.Sliced(1, 4, 8).PixelStride(), 16);
  EXPECT_EQ(view.Sliced(3, 0, 3, 2).PixelStride(), 32);
  EXPECT_EQ(view.Sliced(3, 0, 5).PixelStride(), std::nullopt);
  EXPECT_EQ(View::Dense(view.type()).PixelStride(), std::nullopt);
}

TEST(ViewTest, BroadcastRepeatsElements) {
  EXPECT_EQ(Offsets(View::Dense(Type({2, 1})).BroadcastTo({2, 2, 2})),
            (std::vector<int64_t>{0, 0, 1, 1, 0, 0, 1, 1}));
}

TEST(ViewTest, BytesNeededEndAtTheLastElement) {
  Random random(1);
  for (int i = 0; i < 300; ++i) {
    const View view = Scrambled(View::Dense(Type(RandomShape(random))), random);
    EXPECT_EQ(view.BytesNeeded(), (std::ranges::max(Offsets(view)) + 1) * 4) << "case " << i;
  }
}

TEST(ViewTest, ReshapesWheneverStridesCan) {
  Random random(2);
  int reshaped = 0;
  for (int i = 0; i < 1000; ++i) {
    const View view = Scrambled(View::Dense(Type(RandomShape(random))), random);
    Dims shape = {view.elements()};
    while (shape.size() < 4 && !random.OneIn(3)) {
      const int64_t factor = std::gcd(shape.back(), random.Int(1, 12));
      shape.push_back(std::exchange(shape.back(), factor) / factor);
    }
    // The only strides that could do are the steps from the first element along each axis.
    const std::vector<int64_t> offsets = Offsets(view);
    View candidate = View::Dense(Type(shape));
    candidate.offset = view.offset;
    for (int64_t& stride : candidate.strides)
      stride = offsets[stride % offsets.size()] - offsets[0];

    const std::optional<View> result = view.Reshaped(shape);
    ASSERT_EQ(result.has_value(), Offsets(candidate) == offsets) << "case " << i;
    if (!result) continue;
    EXPECT_EQ(Offsets(*result), offsets) << "case " << i;
    ++reshaped;
  }
  EXPECT_GT(reshaped, 100);
}

TEST(CoalesceTest, MergesWhatAllViewsAllow) {
  const View whole = View::ChannelsLast(Type({2, 16, 4, 6}));
  EXPECT_EQ(Coalesce({whole, whole})[0].shape, (Dims{768}));
  const View slice = View::ChannelsLast(Type({2, 32, 4, 6})).Sliced(1, 8, 16);
  EXPECT_EQ(Coalesce({whole, slice})[1].strides, (Dims{32, 1}));
  EXPECT_EQ(Coalesce({View::Dense(Type({1, 1}))})[0].shape, (Dims{1}));
}

TEST(CoalesceTest, KeepsElementsPaired) {
  Random random(3);
  const auto pairs = [](const std::vector<View>& views) {
    const std::vector<int64_t> first = Offsets(views[0]);
    std::multiset<std::pair<int64_t, int64_t>> result;
    for (const int64_t offset : Offsets(views[1])) result.emplace(first[result.size()], offset);
    return result;
  };
  for (int i = 0; i < 300; ++i) {
    const View view = Scrambled(View::Dense(Type(RandomShape(random))), random);
    const std::vector<View> views = {view, View::ChannelsLast(view.type(), random.Pick({1, 4}))};
    EXPECT_EQ(pairs(Coalesce(views)), pairs(views)) << "case " << i;
  }
}

TEST(MayOverlapTest, OtherBuffersNeverDo) {
  const View view = View::Dense(Type({4}));
  EXPECT_TRUE(MayOverlap({0, view}, {0, view}));
  EXPECT_FALSE(MayOverlap({0, view}, {1, view}));
}

TEST(MayOverlapTest, TellsSlicesOfLargeTensorsApart) {
  const TensorType type = Type({32, 258, 320, 321}, DType::kFloat16);
  for (const View& whole : {View::Dense(type), View::ChannelsLast(type, 8)}) {
    for (int axis = 0; axis < 4; ++axis) {
      const View low = whole.Sliced(axis, 0, 13);
      EXPECT_FALSE(MayOverlap({0, low}, {0, whole.Sliced(axis, 13, type.dim(axis) - 13)}));
      EXPECT_TRUE(MayOverlap({0, low}, {0, whole.Sliced(axis, 12, 5)}));
      EXPECT_FALSE(
          MayOverlap({0, whole.Sliced(axis, 0, 16, 2)}, {0, whole.Sliced(axis, 1, 15, 2)}));
    }
  }
}

TEST(MayOverlapTest, AgreesWithBruteForce) {
  Random random(4);
  int apart = 0;
  for (int i = 0; i < 3000; ++i) {
    const View whole = View::ChannelsLast(Type(RandomShape(random)), random.Pick({1, 4}));
    const View other =
        random.OneIn(3) ? View::Dense(Type(RandomShape(random), DType::kFloat16)) : whole;
    const View a = Scrambled(whole, random);
    const View b = Scrambled(other, random);
    ASSERT_EQ(MayOverlap({0, a}, {0, b}), ShareAByte(a, b)) << "case " << i;
    apart += MayOverlap({0, b}, {0, a}) ? 0 : 1;
  }
  EXPECT_GT(apart, 100);
}

}  // namespace
}  // namespace convlane
