// Where a model's own library has a rule, frames are answered by it.

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "server/request/tensors.h"
#include "tests/models/fixture.h"
#include "tests/models/toy_models.h"

namespace convlane::test {
namespace {

CONVLANE_MODEL_SUITE(LibrariesTest);

Metadata Ultralytics(const std::string& task, Metadata more = {}) {
  more.insert({{"task", task}, {"names", "{0: 'a'}"}, {"stride", "32"}, {"imgsz", "[64, 64]"}});
  return more;
}

// 4000x2256 becomes 64x36 in both: 36.096 rows are rounded off.
TEST_P(LibrariesTest, BoxesGoBackByEachSidesGainButInYolox) {
  const models::WireTensor frame = Frame({2256, 4000}, {50});
  ASSERT_OK(
      Load(FixedHead(Head(84, 5, {{0, {32, 32, 32, 36, 1}}}, true), Ultralytics("detect")), ""));
  EXPECT_TRUE(Near(Infer(frame).numbers("boxes"), {1000, 0, 3000, 2256}, 0.01));

  ASSERT_OK(Load(FixedHead(Head(84, 6, {{0, {2, 4, 0, 0, 1, 1}}})), "preset: 'yolox'"));
  EXPECT_TRUE(Near(Infer(frame).numbers("boxes"), {750, 1750, 1250, 2250}, 0.01));
}

TEST_P(LibrariesTest, YoloxClipsAndSuppressesAcrossClasses) {
  const std::string network =
      FixedHead(Head(84, 7, {{0, {0, 0, 0, 0, 1, 0.9}}, {1, {-1, 0, 0, 0, 1, 0, 0.8}}}));
  const models::WireTensor frame = Frame({64, 64}, {50});
  ASSERT_OK(Load(network, "preset: 'yolox'"));
  EXPECT_EQ(Infer(frame).numbers("boxes"), (Floats{0, 0, 4, 4}));
  ASSERT_OK(Load(network, "preset: 'yolox' detect { class_agnostic: false clip_boxes: false }"));
  EXPECT_EQ(Infer(frame).numbers("boxes"), (Floats{-4, -4, 4, 4, -4, -4, 4, 4}));
}

TEST_P(LibrariesTest, UltralyticsClipsKeypoints) {
  const Tensor head = Head(84, 11, {{7, {20, 30, 10, 8, 0.9, -3, 10, 0.25, 70, 60, 1}}}, true);
  ASSERT_OK(Load(FixedHead(head, Ultralytics("pose", {{"kpt_shape", "[2, 3]"}})), ""));
  EXPECT_EQ(Infer(Frame({64, 128}, {50})).numbers("keypoints"), (Floats{0, 0, 0.25, 128, 64, 1}));
}

TEST_P(LibrariesTest, UltralyticsPadsADynamicExportOnlyToTheStride) {
  // One box of 8x8 in the middle of the input, whose score is the input's mean.
  const std::string network = Onnx(
      "(float[1, 3, H, W] x) => (float[1, 5, 1] y) {"
      "  shape = Shape<start=2>(x)  sides = Cast<to=1>(shape)"
      "  half = Constant<value_float=0.5>()  middle = Mul(sides, half)"
      "  swap = Constant<value_ints=[1, 0]>()  centre = Gather(middle, swap)"
      "  size = Constant<value_floats=[8.0, 8.0]>()"
      "  score = ReduceMean<axes=[1, 2, 3], keepdims=0>(x)"
      "  row = Concat<axis=0>(centre, size, score)"
      "  head = Constant<value_ints=[1, 5, 1]>()  y = Reshape(row, head) }",
      {}, Ultralytics("detect", {{"imgsz", "[128, 128]"}}));
  const auto mean = [](float shown, float all) {
    return (shown + (all - shown) * 114 / 255) / all;
  };
  ASSERT_OK(Load(network, ""));
  const Reply wide = Infer(Frame({100, 256}, {255}));
  EXPECT_TRUE(Near(wide.numbers("scores"), {mean(50, 64)}));
  EXPECT_TRUE(Near(wide.numbers("boxes"), {120, 42, 136, 58}));
  EXPECT_TRUE(Near(Infer(Frame({128, 70}, {255})).numbers("scores"), {mean(70, 96)}));

  ASSERT_OK(Load(network, "frames { size_multiple: 1024 }"));
  EXPECT_TRUE(Near(Infer(Frame({100, 256}, {255})).numbers("scores"), {mean(50, 128)}));
}

TEST_P(LibrariesTest, UltralyticsCropsOnlyForASquareClassifier) {
  const auto mean_seen = [&](int width) {
    const std::string network =
        Onnx(absl::StrCat("(float[1, 1, 8, ", width, "] x) => (float[1, 1] y) {",
                          "y = ReduceMean<axes=[2, 3], keepdims=0>(x) }"),
             {}, Ultralytics("classify", {{"imgsz", absl::StrCat("[8, ", width, "]")}}));
    EXPECT_EQ(Load(network, ""), absl::OkStatus());
    std::vector<uint8_t> row(64, 255);
    std::fill(row.begin() + 16, row.end() - 16, 0);
    return Infer(Frame({8, 64}, row)).numbers("scores");
  };
  EXPECT_TRUE(Near(mean_seen(8), {0}));
  EXPECT_TRUE(Near(mean_seen(16), {0.5}));
}

TEST_P(LibrariesTest, UltralyticsClientIsToldTheChannels) {
  ASSERT_OK(Load(FixedHead(Head(84, 5, {}, true), Ultralytics("detect", {{"channels", "1"}})), ""));
  EXPECT_TRUE(absl::StrContains((*repository().Find("m"))->tensors().parameters.at("metadata"),
                                "'channels': 1,"));
}

// Every fourth column is white, and a resize by four that does not antialias meets none of them.
TEST_P(LibrariesTest, OnlyDetectorsShrinkWithoutAntialiasing) {
  const std::string mean =
      "(float[1, 1, 56, 56] x) => (float[1, 1] y) {"
      "y = ReduceMean<axes=[2, 3], keepdims=0>(x) }";
  const models::WireTensor stripes = Frame({256, 256}, {255, 0, 0, 0});
  ASSERT_OK(Load(Onnx(mean), "preset: 'imagenet' frames { mean: 0 std: 1 }"));
  EXPECT_EQ(Infer(stripes).numbers("scores"), Floats{64});
  ASSERT_OK(Load(Onnx(mean),
                 "preset: 'imagenet' frames { mean: 0 std: 1 interpolation: OPENCV_LINEAR }"));
  EXPECT_EQ(Infer(stripes).numbers("scores"), Floats{0});

  const std::string detector = Onnx(
      "(float[1, 1, 64, 64] x) => (float[1, 5, 1] y) {"
      "  box = Constant<value=float[1, 4, 1] {9, 9, 9, 9}>()"
      "  mean = ReduceMean<axes=[2, 3]>(x)  shape = Constant<value_ints=[1, 1, 1]>()"
      "  score = Reshape(mean, shape)  y = Concat<axis=1>(box, score) }");
  const std::string settings = "detect { head: YOLOV8 score_threshold: 0.1 } frames { std: 255 ";
  ASSERT_OK(Load(detector, settings + "}"));
  EXPECT_EQ(Infer(stripes).numbers("counts"), Floats{0});
  ASSERT_OK(Load(detector, settings + "interpolation: BILINEAR }"));
  EXPECT_EQ(Infer(stripes).numbers("counts"), Floats{1});
}

}  // namespace
}  // namespace convlane::test
