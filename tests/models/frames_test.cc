// Frames in, answers out, on small networks.

#include <cmath>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "media/picture/picture.h"
#include "server/request/tensors.h"
#include "tests/models/fixture.h"
#include "tests/models/toy_models.h"

namespace convlane::test {
namespace {

CONVLANE_MODEL_SUITE(FramesTest);
using FrameRefusalTest = FolderTest;

// Its 64x64 input holds a 128x64 frame at half size, from row 16 on if it is centred.
models::WireTensor WideFrame() { return Frame({64, 128, 3}, {50}); }

std::string Encoded(PictureFormat format, Dims shape, const std::vector<uint8_t>& pattern) {
  const std::string bytes(Frame(shape, pattern).data);
  const Tensor pixels = *Tensor::FromBytes(*TensorType::Make(DType::kUint8, std::move(shape)),
                                           std::as_bytes(std::span(bytes)));
  const std::vector<std::byte> file = *EncodePicture(pixels, format);
  return {reinterpret_cast<const char*>(file.data()), file.size()};
}

std::string Png(Dims shape, const std::vector<uint8_t>& pattern) {
  return Encoded(PictureFormat::kPng, std::move(shape), pattern);
}

std::string Identity() {
  return Onnx("(float[N, 3, H, W] x) => (float[N, 3, H, W] y) { y = Relu(x) }");
}

// Two classes. The second box overlaps the first, and the third is the first in the other class.
Tensor Yolov8Head() {
  return Head(
      84, 6,
      {{3, {20, 30, 10, 8, 0.9, 0}}, {4, {21, 30, 10, 8, 0.8, 0}}, {9, {20, 30, 10, 8, 0, 0.5}}},
      true);
}
Tensor YoloxHead() { return Head(84, 85, {{9, {0.5, 0.5, 0, std::log(2.0F), 0.8, 0, 0.5}}}); }
Tensor PoseHead() {
  return Head(84, 11, {{7, {20, 30, 10, 8, 0.9, 18, 28, 0.25, 22, 32, 1}}}, true);
}
Tensor EndToEndHead() {
  return Head(300, 6, {{0, {-5, 26, 25, 34, 0.9, 1}}, {1, {-5, 26, 25, 34, 0.6, 1}}});
}
Tensor DecodedYoloxHead() {
  std::map<int, std::vector<float>> rows;
  for (int a = 0; a < 64; ++a) rows[a] = {a % 8 * 8.0F + 4, std::floor(a / 8.0F) * 8 + 4, 8, 8};
  rows[9].insert(rows[9].end(), {1, 1});
  return Head(84, 6, rows);
}

Metadata Ultralytics(const std::string& task, const std::string& names, Metadata more = {}) {
  more.insert({{"task", task}, {"names", names}, {"stride", "32"}, {"imgsz", "[64, 64]"}});
  return more;
}

TEST_P(FramesTest, DetectsWithAPresetAndPerRequestRules) {
  ASSERT_OK(Load(FixedHead(Yolov8Head()), "preset: 'yolov8' labels: ['cat', 'big dog']"));
  const Reply reply = Infer(WideFrame());
  EXPECT_TRUE(Near(reply.numbers("boxes"), {30, 20, 50, 36, 30, 20, 50, 36}));
  EXPECT_TRUE(Near(reply.numbers("scores"), {0.9, 0.5}));
  EXPECT_EQ(reply.strings("labels"), (Strings{"cat", "big dog"}));
  EXPECT_EQ(reply.numbers("truncated"), Floats{0});

  const auto classes = [&](const models::Parameters& parameters) {
    return Infer(WideFrame(), parameters).numbers("classes");
  };
  EXPECT_EQ(classes({{"score_threshold", 0.6}}), Floats{0});
  EXPECT_EQ(classes({{"iou_threshold", "0.9"}}), (Floats{0, 0, 1}));
  EXPECT_EQ(classes({{"classes", "big dog"}}), Floats{1});
  EXPECT_EQ(classes({{"classes", "1, cat"}}), (Floats{0, 1}));
  EXPECT_EQ(classes({{"classes", int64_t{0}}}), Floats{0});
  EXPECT_EQ(Infer(WideFrame(), {{"score_threshold", int64_t{1}}}).shape("boxes"), (Dims{0, 4}));
  // The same model still takes its tensor.
  EXPECT_EQ(Infer(FloatInput("images", {1, 3, 64, 64}, Floats(3 * 64 * 64, 1))).shape("output"),
            (Dims{1, 6, 84}));
  EXPECT_EQ(repository().Describe("m.frames")->signature->inputs[0].name, "frame");

  ASSERT_OK(Load(FixedHead(Yolov8Head()), "preset: 'yolov8' detect { max_detections: 1 }"));
  EXPECT_EQ(Infer(WideFrame()).strings("labels"), Strings{"0"});
  EXPECT_EQ(Infer(WideFrame()).numbers("truncated"), Floats{1});
}

TEST_P(FramesTest, DecodesYoloxAndYolov5) {
  ASSERT_OK(Load(FixedHead(YoloxHead()), "preset: 'yolox'"));
  EXPECT_TRUE(Near(Infer(WideFrame()).numbers("boxes"), {16, 8, 32, 40}));
  EXPECT_TRUE(Near(Infer(WideFrame()).numbers("scores"), {0.4}));
  EXPECT_EQ(Infer(WideFrame()).strings("labels"), Strings{"bicycle"});

  ASSERT_OK(Load(FixedHead(DecodedYoloxHead()), "preset: 'yolox' detect { head: YOLOV5 }"));
  EXPECT_TRUE(Near(Infer(WideFrame()).numbers("boxes"), {16, 16, 32, 32}));

  ASSERT_OK(
      Load(FixedHead(Head(252, 7, {{200, {20, 30, 10, 8, 0.5, 0, 0.9}}})), "preset: 'yolov5'"));
  EXPECT_TRUE(Near(Infer(WideFrame()).numbers("boxes"), {30, 20, 50, 36}));
  EXPECT_TRUE(Near(Infer(WideFrame()).numbers("scores"), {0.45}));
}

TEST_P(FramesTest, UltralyticsExportsNeedNoSettings) {
  ASSERT_OK(Load(
      FixedHead(PoseHead(), Ultralytics("pose", "{0: 'person'}", {{"kpt_shape", "[2, 3]"}})), ""));
  const Reply pose = Infer(WideFrame());
  EXPECT_EQ(pose.shape("keypoints"), (Dims{1, 2, 3}));
  EXPECT_TRUE(Near(pose.numbers("keypoints"), {36, 24, 0.25, 44, 32, 1}));

  const std::string names = R"({0: 'a: 1, b', 1: "driver's seat"})";
  ASSERT_OK(
      Load(FixedHead(EndToEndHead(), Ultralytics("detect", names, {{"end2end", "True"}})), ""));
  const Reply reply = Infer(WideFrame());
  EXPECT_EQ(reply.strings("labels"), (Strings{"driver's seat", "driver's seat"}));
  EXPECT_TRUE(Near(reply.numbers("boxes"), {0, 20, 50, 36, 0, 20, 50, 36}));
  EXPECT_TRUE(absl::StrContains((*repository().Find("m"))->tensors().parameters.at("metadata"),
                                R"('names': {0: 'a: 1, b', 1: 'driver\'s seat'})"));

  // A head that its metadata does not describe is served as a tensor only.
  ASSERT_OK(Load(FixedHead(PoseHead(), Ultralytics("detect", "{0: 'person'}")), ""));
  EXPECT_EQ((*repository().Find("m"))->frames(), nullptr);
}

TEST_P(FramesTest, FramesOfABatchDifferAndFailAlone) {
  ASSERT_OK(Load(FixedHead(Yolov8Head()), "preset: 'yolov8'"));
  std::vector<std::unique_ptr<Job>> jobs;
  jobs.push_back(*NewJob({.inputs = {WideFrame()}, .parameters = {{"classes", "1"}}}));
  jobs.push_back(*NewJob({.inputs = {Frame({9, 9}, {0})}}));
  jobs.push_back(*NewJob({.inputs = {Files({Png({32, 32, 3}, {9}), Png({640, 640}, {9})})},
                          .parameters = {{"score_threshold", 0.6}}}));
  jobs.push_back(*NewJob({.inputs = {Frame({3, 64, 64, 3}, {1})}}));
  const std::vector<Reply> replies = RunTogether(jobs);
  EXPECT_EQ(replies[0].numbers("classes"), Floats{1});
  EXPECT_TRUE(Says(replies[1].status(), "not finite", absl::StatusCode::kInternal));
  EXPECT_EQ(replies[2].numbers("counts"), (Floats{1, 1}));
  EXPECT_TRUE(Near(replies[2].numbers("boxes"), {7.5, 13, 12.5, 17, 150, 260, 250, 340}));
  EXPECT_EQ(replies[3].numbers("counts"), (Floats{2, 2, 2}));
}

TEST_P(FramesTest, Classifies) {
  const std::string logits =
      "(float[1, 8, 8, 3] x) => (float[1, 3] y) {"
      "mean = ReduceMean<axes = [1, 2], keepdims = 0>(x) y = ";
  const std::string settings =
      "preset: 'imagenet' labels: ['red', 'green', 'blue']"
      "frames { mean: 100 std: 50 } classify { top_k: 2 }";
  const float total = 1 + std::exp(1.0F) + std::exp(2.0F);
  for (const char* last : {"Identity(mean) }", "Softmax(mean) }"}) {
    ASSERT_OK(Load(Onnx(logits + last), settings));
    const Reply reply = Infer(Frame({30, 20, 3}, {150, 100, 200}));
    EXPECT_EQ(reply.strings("labels"), (Strings{"blue", "red"}));
    EXPECT_TRUE(Near(reply.numbers("scores"), {std::exp(2.0F) / total, std::exp(1.0F) / total}));
  }
  const Reply all =
      Infer(Frame({2, 5, 5, 3}, {150, 100, 200}), {{"top_k", int64_t{9}}, {"format", "BGR"}});
  EXPECT_EQ(all.shape("classes"), (Dims{2, 3}));
  EXPECT_EQ(all.numbers("classes"), (Floats{0, 2, 1, 0, 2, 1}));

  ASSERT_OK(Load(Onnx(logits + "Identity(mean) }"), "classify {}"));
  EXPECT_EQ(Infer(Frame({4, 4, 3}, {250, 10, 20})).numbers("classes"), (Floats{0, 2, 1}));

  ASSERT_OK(Load(Onnx(logits + "Sigmoid(mean) }"), settings));
  EXPECT_TRUE(Near(Infer(Frame({4, 4, 3}, {100, 0, 200})).numbers("scores"),
                   {1 / (1 + std::exp(-2.0F)), 0.5}));

  ASSERT_OK(Load(Onnx(logits + "Sqrt(mean) }"), settings));
  EXPECT_TRUE(Says(Infer(Frame({4, 4}, {0})).status(), "not finite", absl::StatusCode::kInternal));
}

TEST_P(FramesTest, ReturnsPicturesAsTheyCame) {
  ASSERT_OK(
      Load(Identity(), "frames { colour: BGR std: [255, 100, 1] size_multiple: 4 } image {}"));
  const std::vector<uint8_t> pattern = {1, 2, 3, 250, 251, 255, 0, 77, 128};
  const Floats row(pattern.begin(), pattern.end());
  EXPECT_EQ(Infer(Frame({1, 3, 3}, pattern)).numbers("image"), row);
  EXPECT_EQ(Infer(Frame({1, 3, 3}, pattern), {{"format", "bgr"}}).numbers("image"), row);
  EXPECT_EQ(Infer(Files({Png({1, 3, 3}, pattern)})).numbers("image"), row);
  EXPECT_EQ(Infer(Files({Png({5, 6, 3}, pattern)})).shape("image"), (Dims{1, 5, 6, 3}));
  EXPECT_EQ(Infer(Frame({2, 7}, {1, 2, 3, 4, 5, 6, 9}), {{"format", "rgb"}, {"width", "1"}})
                .numbers("image"),
            (Floats{1, 2, 3, 1, 2, 3}));
  EXPECT_EQ(Infer(models::ToWire("frame", DType::kUint16, {1, 2}, std::vector<uint16_t>{1023, 401}),
                  {{"bits", int64_t{10}}})
                .numbers("image"),
            (Floats{255, 255, 255, 100, 100, 100}));
  // BT.709's red, in two rows of two pixels at a pitch of three.
  const Reply red =
      Infer(Frame({3, 3}, {63, 63, 0, 63, 63, 0, 102, 240, 0}),
            {{"format", "nv12"}, {"matrix", "bt709"}, {"range", "limited"}, {"width", int64_t{2}}});
  EXPECT_TRUE(Near(red.numbers("image"), {255, 0, 0, 255, 0, 0, 255, 0, 0, 255, 0, 0}, 1));

  ASSERT_OK(Load(Onnx("(float[1, 1, 2, 2] x) => (float[1, 1, 2, 2] y) { y = Div(x, x) }"),
                 "image { std: 300 }"));
  EXPECT_EQ(Infer(Frame({2, 2, 3}, {9})).numbers("image"), Floats(4, 255));
  EXPECT_TRUE(
      Says(Infer(Frame({2, 2}, {9, 9, 9, 0})).status(), "not finite", absl::StatusCode::kInternal));
}

// Large enough for a GPU's own decoder, which must never show the last picture through a gap.
TEST_P(FramesTest, DecodesJpegsAlikeAndRefusesOnesThatLostData) {
  ASSERT_OK(Load(Identity(), "image {}"));
  const Strings files = {
      Encoded(PictureFormat::kJpeg, {131, 203, 3}, {0, 40, 90, 200, 255, 120, 7}),
      Encoded(PictureFormat::kJpeg, {131, 203, 3}, {250, 3, 77, 130, 20})};
  Floats expected;
  for (const std::string& file : files) {
    const Floats pixels = DecodePicture(std::as_bytes(std::span(file)))->ToFloats();
    expected.insert(expected.end(), pixels.begin(), pixels.end());
  }
  EXPECT_TRUE(Near(Infer(Files(files)).numbers("image"), expected, 1));
  const std::string cut = files[1].substr(0, files[1].size() / 2);
  EXPECT_TRUE(Says(Infer(Files({cut})).status(), "JPEG"));
  EXPECT_TRUE(Says(Infer(Files({cut + "\xFF\xD9"})).status(), "JPEG"));
}

TEST_P(FramesTest, ReturnsAClassMapWithoutThePadding) {
  ASSERT_OK(Load(Identity(), "frames { fit: LETTERBOX_CENTRED width: 3 height: 3 } segment {}"));
  const Reply reply = Infer(Frame({1, 3, 3}, {0, 0, 9, 9, 0, 0, 0, 9, 0}));
  EXPECT_EQ(reply.shape("class_map"), (Dims{1, 3}));
  EXPECT_EQ(reply.numbers("class_map"), (Floats{2, 0, 1}));

  ASSERT_OK(Load(Onnx("(float[N, 1, H, W] x) => (float[N, 1, H, W] y) { y = Relu(x) }"),
                 "frames { std: 255 } segment {}"));
  EXPECT_EQ(Infer(Frame({1, 3}, {127, 128, 0})).numbers("class_map"), (Floats{0, 1, 0}));
}

TEST_P(FramesTest, ReadsAnOutputThatIsLaidOutUnlikeTheInput) {
  for (const char* network :
       {"(float[1, 3, 8, 8] x) => (float[1, 8, 8, 3] y) { y = Transpose<perm=[0, 2, 3, 1]>(x) }",
        "(float[1, 8, 8, 3] x) => (float[1, 3, 8, 8] y) { y = Transpose<perm=[0, 3, 1, 2]>(x) }"}) {
    ASSERT_OK(Load(Onnx(network), "segment {}"));
    const Reply reply = Infer(Frame({8, 8, 3}, {1, 2, 3}));
    EXPECT_EQ(reply.shape("class_map"), (Dims{8, 8}));
    EXPECT_EQ(reply.numbers("class_map"), Floats(64, 2));
  }
}

TEST_P(FramesTest, KeepsClassesThatTheNetworkCastsToFloats) {
  ASSERT_OK(Load(Onnx("(float[N, 3, H, W] x) => (float[N, H, W] y) {"
                      "  best = ArgMax<axis=1, keepdims=0>(x)  y = Cast<to=1>(best) }"),
                 "segment {}"));
  EXPECT_EQ(Infer(Frame({1, 3, 3}, {0, 0, 9, 9, 0, 0, 0, 9, 0})).numbers("class_map"),
            (Floats{2, 0, 1}));
}

TEST_P(FramesTest, SplitsLogitsAtZero) {
  const std::string network = Onnx("(float[N, 1, H, W] x) => (float[N, 1, H, W] y) { y = Neg(x) }");
  const auto frame = Frame({1, 3}, {101, 99, 0});  // Gives -0.01, 0.01 and 1.
  ASSERT_OK(Load(network, "frames { mean: 100 std: 100 } segment {}"));
  EXPECT_EQ(Infer(frame).numbers("class_map"), (Floats{0, 1, 1}));
  ASSERT_OK(Load(network, "frames { mean: 100 std: 100 } segment { threshold: 0.5 }"));
  EXPECT_EQ(Infer(frame).numbers("class_map"), (Floats{0, 0, 1}));
}

TEST_P(FramesTest, KnowsLogitsThatTheTestPictureDoesNotShow) {
  // No picture gives a value below zero, or scores whose sum is not 1.
  ASSERT_OK(
      Load(Onnx("(float[N, 1, 1, 3] x) => (float[N, 1, 1, 3] y) <float[1, 1, 1, 1] w = {0.01}>"
                "{ y = Conv(x, w) }"),
           "segment {}"));
  EXPECT_EQ(Infer(Frame({1, 3}, {0, 10, 200})).numbers("class_map"), (Floats{0, 1, 1}));
  ASSERT_OK(Load(Onnx("(float[N, 1, 1, 1] x) => (float[N, 2] y) <float[1, 2] w = {0.001, -0.001},"
                      "float[2] b = {0, 1}> { f = Flatten(x) p = MatMul(f, w) y = Add(b, p) }"),
                 "classify { top_k: 1 }"));
  EXPECT_TRUE(Near(Infer(Frame({1, 1}, {0})).numbers("scores"), {1 / (1 + std::exp(-1.0F))}));
}

TEST_F(FrameRefusalTest, AnUnknownValueIsToldTheKnownOnes) {
  EXPECT_TRUE(Says(Load(Identity(), "frames { interpolation: NEAREST } image {}"), "BICUBIC"));
  EXPECT_TRUE(Says(Load(Identity(), "precision: FP8"), "FP16"));
}

TEST_F(FrameRefusalTest, APresetThatContradictsTheNetwork) {
  const auto refusal = [&](const Tensor& head, const std::string& settings) {
    return Load(FixedHead(head), settings);
  };
  EXPECT_TRUE(Says(refusal(Yolov8Head(), "preset: 'yolox'"), "6 anchors"));
  EXPECT_TRUE(Says(refusal(Yolov8Head(), "preset: 'yolo26'"), "each row must be"));
  EXPECT_TRUE(Says(refusal(Yolov8Head(), "preset: 'yunet'"), "no output is named"));
  EXPECT_TRUE(Says(refusal(Yolov8Head(), "preset: 'imagenet'"), "[N, classes]"));
  EXPECT_TRUE(Says(refusal(Yolov8Head(), "preset: 'yolov8' labels: 'one'"), "1 labels"));
  EXPECT_TRUE(Says(refusal(PoseHead(), "preset: 'yolov8'"), "keypoints"));
  EXPECT_TRUE(Says(refusal(Head(1000, 9, {}), "preset: 'yolov8'"), "only 9 anchors"));
  EXPECT_TRUE(Says(refusal(EndToEndHead(), "preset: 'yolov5'"), "END_TO_END head"));
  EXPECT_TRUE(Says(refusal(YoloxHead(), "preset: 'yolov5'"), "that is a YOLOX head"));
  EXPECT_TRUE(Says(refusal(DecodedYoloxHead(), "preset: 'yolox'"), "already in pixels"));
  EXPECT_TRUE(Says(refusal(Head(84, 5, {{0, {0.5, 0.5, 0.1, 0.1, 1}}}, true), "preset: 'yolov8'"),
                   "reach only 0.5"));
  EXPECT_TRUE(Says(refusal(YoloxHead(), "preset: 'yolox' frames { width: 640 }"), "takes 64"));
  EXPECT_TRUE(Says(refusal(YoloxHead(), "preset: 'yolox' frames { std: 0.229 }"), "from 0 to 255"));
  EXPECT_TRUE(Says(refusal(YoloxHead(), "preset: 'yolox' detect { max_detections: 5000 }"),
                   "max_detections is 5000"));
}

TEST_F(FrameRefusalTest, WrongFramesAndParameters) {
  ASSERT_OK(Load(FixedHead(Yolov8Head()), "preset: 'yolov8' max_batch_size: 2"));
  const auto refusal = [&](const models::WireTensor& frame, const models::Parameters& given = {}) {
    return Infer(frame, given).status();
  };
  EXPECT_TRUE(Says(refusal(Frame({3, 8, 8}, {1})), "must be [height, width, 3]"));
  EXPECT_TRUE(Says(refusal(Frame({3, 8, 8, 3}, {1})), "number of frames is 3"));
  EXPECT_TRUE(Says(refusal(Frame({1, 40000}, {1})), "width is 40000"));
  EXPECT_TRUE(Says(refusal(Frame({8, 9}, {1}), {{"format", "rgb"}}), "in that format"));
  EXPECT_TRUE(Says(refusal(Frame({8, 8}, {1}), {{"width", "9"}}), "width is 9"));
  EXPECT_TRUE(Says(refusal(Frame({8, 8}, {1}), {{"format", "nv12"}}), "height * 3 / 2"));
  EXPECT_TRUE(Says(refusal(Frame({6, 8}, {1}), {{"format", "nv12"}}), "matrix"));
  EXPECT_TRUE(Says(refusal(FloatInput("frame", {1, 1, 3}, Floats(3))), "must be UINT8"));
  EXPECT_TRUE(Says(refusal({"frame", "UINT8", {8, 8, 3}, absl::Cord("short")}), "has 5 bytes"));

  const std::string png = Png({40, 40, 3}, {1, 7, 3, 200});
  EXPECT_TRUE(Says(refusal(Files({png, "text"})), "frame 1: "));
  EXPECT_TRUE(Says(refusal(Files({png, png.substr(0, png.size() - 30)})), "frame 1: "));
  EXPECT_TRUE(Says(refusal({"frame", "BYTES", {1}, absl::Cord(png)}), "its length"));
  EXPECT_EQ(refusal({"frame", "UINT8", {std::ssize(png)}, absl::Cord(png)}), absl::OkStatus());

  EXPECT_TRUE(Says(refusal(WideFrame(), {{"score_threshold", 50.0}}), "from 0 to 1"));
  EXPECT_TRUE(Says(refusal(WideFrame(), {{"iou_threshold", "nan"}}), "from 0 to 1"));
  EXPECT_TRUE(Says(refusal(WideFrame(), {{"iou_threshold", "0,5"}}), "must be a number"));
  EXPECT_TRUE(Says(refusal(WideFrame(), {{"classes", "0,2"}}), "holds '2'"));
  EXPECT_TRUE(Says(refusal(WideFrame(), {{"format", "yuyv"}}), "one of rgb"));
}

}  // namespace
}  // namespace convlane::test
