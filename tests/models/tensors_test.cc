// Requests that hold a network's own tensors, and the settings that shape them.

#include "server/request/tensors.h"

#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_replace.h"
#include "tests/models/fixture.h"
#include "tests/models/toy_models.h"

namespace convlane::test {
namespace {

using SettingsTest = FolderTest;
CONVLANE_MODEL_SUITE(TensorsTest);

models::Request Classify(int64_t k) {
  return {.inputs = {FloatInput("x", {1, 4}, {1, 4, 3, 2})}, .outputs = {{"y", k}}};
}

TEST_P(TensorsTest, BatchesAModelExportedAtBatchOne) {
  ASSERT_OK(Load(Onnx("(float[1, 2] a, float[1, 2] b) => (float[1, 2] sum, float[1, 2] rest) {"
                      "sum = Add(a, b) rest = Sub(a, b) }"),
                 ""));
  EXPECT_EQ((*repository().Find("m"))->tensors().inputs[0].shape, (Dims{-1, 2}));
  std::vector<std::unique_ptr<Job>> jobs;
  jobs.push_back(*NewJob({{FloatInput("a", {1, 2}, {1, 2}), FloatInput("b", {1, 2}, {10, 20})}}));
  jobs.push_back(
      *NewJob({{FloatInput("b", {2, 2}, {1, 1, 2, 2}), FloatInput("a", {2, 2}, {3, 4, 5, 6})},
               {{"rest"}}}));
  const std::vector<Reply> replies = RunTogether(jobs);
  EXPECT_EQ(replies[0].numbers("sum"), (Floats{11, 22}));
  EXPECT_EQ(replies[1].names(), Strings{"rest"});
  EXPECT_EQ(replies[1].shape("rest"), (Dims{2, 2}));
  EXPECT_EQ(replies[1].numbers("rest"), (Floats{2, 3, 3, 4}));
}

TEST_P(TensorsTest, NeverMergesRequestsThatWouldAffectOneAnother) {
  ASSERT_OK(Load(Onnx("(float[N, 1] x) => (float[N, 1] y) { y = Softmax<axis = 0>(x) }"), ""));
  EXPECT_EQ((*repository().Find("m"))->tensors().max_batch_size, 0);
  EXPECT_EQ((*NewJob({{FloatInput("x", {2, 1}, {3, 3})}}))->runner().max_batch(), 1);
  EXPECT_TRUE(Near(Infer(FloatInput("x", {2, 1}, {3, 3})).numbers("y"), {0.5, 0.5}));
}

TEST_P(TensorsTest, AFaultAtRunTimeFailsItsRequestAlone) {
  for (const char* batch : {"1", "N"}) {
    ASSERT_OK(Load(Onnx(absl::StrReplaceAll(
                       "(float[B, 3] x, int64[B, 1] i, int64[B, 1] by) => (float[B, 1] y) {"
                       "place = Div(i, by) y = GatherElements<axis = 1>(x, place) }",
                       {{"B", batch}})),
                   ""));
    const auto job = [&](const Dims& indices, const Dims& divisors) {
      const int64_t count = std::ssize(indices);
      Floats x(3 * count);
      std::iota(x.begin(), x.end(), 10);
      return *NewJob(
          {{FloatInput("x", {count, 3}, x), models::ToWire("i", Tensor::Ints({count, 1}, indices)),
            models::ToWire("by", Tensor::Ints({count, 1}, divisors))}});
    };
    const std::unique_ptr<Job> jobs[] = {job({2}, {1}), job({0, 3}, {1, 1}), job({-3, 2}, {1, 2}),
                                         job({1}, {0})};
    const std::vector<Reply> replies = RunTogether(jobs);
    EXPECT_EQ(replies[0].numbers("y"), Floats{12});
    EXPECT_TRUE(Says(replies[1].status(), "GatherElements (node \"y\"): an index is out of range"));
    EXPECT_EQ(replies[2].numbers("y"), (Floats{10, 14}));
    EXPECT_TRUE(Says(replies[3].status(), "Div (node \"place\"): an integer is divided by zero"));
  }
}

TEST_P(TensorsTest, ServesMoreShapesThanItKeepsPlansFor) {
  options_.plan_cache_bytes = 1;
  ASSERT_OK(Load(Onnx("(float[N, W] x) => (float[N, W] y) { y = Neg(x) }"), ""));
  for (int i = 0; i < 280; ++i) {
    const int width = i % 270 + 1;
    ASSERT_EQ(Infer(FloatInput("x", {1, width}, Floats(width, i))).numbers("y"), Floats(width, -i));
  }
}

TEST_P(TensorsTest, RequestsThatNeverRunPushOutNoShapes) {
  ASSERT_OK(Load(Onnx("(float[N, W] x) => (float[N, W] y) { y = Neg(x) }"), ""));
  const auto job_of = [&](int width) {
    return std::make_unique<Job>(
        *(*repository().Find("m"))
             ->NewJob({.inputs = {FloatInput("x", {1, width}, Floats(width))}}));
  };
  ASSERT_OK(job_of(1)->Prepare());
  for (int width = 3; width < 300; ++width) job_of(width);
  ASSERT_OK(job_of(2)->Prepare());
  EXPECT_FALSE(job_of(1)->needs_preparing());
}

TEST_P(TensorsTest, TakesAShapeAsAnInput) {
  ASSERT_OK(Load(Onnx("(float[4] x, int64[2] to) => (float[A, B] y) { y = Reshape(x, to) }"), ""));
  for (const Dims& to : {Dims{2, 2}, Dims{4, 1}}) {
    const Reply reply =
        Infer({{FloatInput("x", {4}, {1, 2, 3, 4}), models::ToWire("to", Tensor::Ints({2}, to))}});
    EXPECT_EQ(reply.shape("y"), to);
  }
}

TEST_P(TensorsTest, LanesRunSideBySideAndBatchesGrowWithTheBacklog) {
  ASSERT_OK(Load(Scaler(2), "max_batch_size: 6"));
  const int full = GetParam() == "cpu" ? 1 : 6;
  const auto lane = [&](float id) {
    for (int size = 0, rounds = 0; (size < full || rounds < 20) && !HasFailure(); ++rounds) {
      std::vector<std::unique_ptr<Job>> waiting;
      for (int i = 0; i < 16; ++i) {
        waiting.push_back(*NewJob({{FloatInput("x", {1, 4}, Floats(4, id + i))}}));
      }
      size = waiting[0]->runner().max_batch();
      ASSERT_LE(size, full);
      const std::vector<Reply> replies = RunTogether(std::span(waiting).first(1 + rounds % size));
      for (int i = 0; i < std::ssize(replies); ++i) {
        EXPECT_EQ(replies[i].numbers("y"), Floats(4, 2 * (id + i)));
      }
    }
  };
  const std::jthread first(lane, 100);
  const std::jthread second(lane, 200);
  lane(300);
}

TEST_F(SettingsTest, RefusesWrongTensors) {
  options_.max_output_bytes = 4096;
  ASSERT_OK(Load(Scaler(2), "max_batch_size: 1000"));
  const models::WireTensor x = FloatInput("x", {1, 4}, Floats(4));
  EXPECT_TRUE(Says(Infer(FloatInput("z", {1, 4}, Floats(4))).status(), "no input 'z'"));
  EXPECT_TRUE(Says(Infer(models::Request{}).status(), "'x' is missing"));
  EXPECT_TRUE(Says(Infer({.inputs = {x, x}}).status(), "more than once"));
  EXPECT_TRUE(Says(Infer({.inputs = {x}, .outputs = {{"z"}}}).status(), "no output 'z'"));
  EXPECT_TRUE(Says(Infer({"x", "FP16", {1, 4}, x.data}).status(), "must be FP32"));
  EXPECT_TRUE(Says(Infer(FloatInput("x", {4}, Floats(4))).status(), "must be [-1, 4]"));
  EXPECT_TRUE(Says(Infer(FloatInput("x", {2, 4}, Floats(4))).status(), "has 16 bytes"));
  EXPECT_TRUE(Says(Infer(FloatInput("x", {0, 4}, {})).status(), "empty"));
  EXPECT_TRUE(Says(Infer(FloatInput("x", {-1, 4}, Floats(4))).status(), "input 'x'"));
  EXPECT_TRUE(Says(Infer(FloatInput("x", {int64_t{1} << 62, 4}, {})).status(), "input 'x'"));
  EXPECT_TRUE(
      Says(Infer(FloatInput("x", {1001, 4}, Floats(4004))).status(), "max_batch_size is 1000"));
  EXPECT_TRUE(Says(Infer(FloatInput("x", {1000, 4}, Floats(4000))).status(), "--max-output is 4096",
                   absl::StatusCode::kResourceExhausted));
  EXPECT_TRUE(Says(Infer(Frame({2, 2, 3}, {0})).status(), "needs settings"));
  EXPECT_TRUE(Says(Infer(x, {{"backend", "tpu"}}).status(), "tpu"));
  EXPECT_EQ(Infer(x).numbers("y"), Floats(4));
}

TEST_F(SettingsTest, ReadsFilesAsEditorsSaveThem) {
  const std::string settings = "# Labels\nlabel_filename: \"labels.txt\"\n";
  const std::string labels = "cat\ncafé au lait\n\ndog\n";
  for (const char* start : {"", "\xEF\xBB\xBF"}) {
    for (const char* newline : {"\n", "\r\n", "\r", " \n"}) {
      for (const char* end : {"", "\n\n"}) {
        const auto saved = [&](const std::string& text) {
          return start + absl::StrReplaceAll(text + end, {{"\n", newline}});
        };
        Write("labels.txt", saved(labels));
        ASSERT_OK(Load(Scaler(1), saved(settings)));
        EXPECT_EQ(Infer(Classify(9)).strings("y"),
                  (Strings{"4.000000:1:café au lait", "3.000000:2:", "2.000000:3:dog",
                           "1.000000:0:cat"}));
      }
    }
  }
  Write("labels.txt", "cat\ncaf\xE9\n");
  EXPECT_TRUE(Says(repository().Load("m"), "labels.txt is not UTF-8 text (see line 2)"));
  EXPECT_TRUE(Says(Load(Scaler(1), std::string("#\0\n\0", 4)), "m.pbtxt is not UTF-8"));
}

TEST_F(SettingsTest, NamesTheCauseOfARefusal) {
  Write("long.txt", std::string(257, 'a'));
  Write("many.txt", std::string(1 << 18, '\n') + "a");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"\npresett: 'yolox'", "m.pbtxt:2: "},
      {"preset: 'yolo'", "one of yolox, yolov5"},
      {"precision: FP8", "FP8"},
      {"label_filename: '../labels.txt'", "inside the model's folder"},
      {"label_filename: '/labels.txt'", "inside the model's folder"},
      {"labels: ['a', '" + std::string(257, 'b') + "']", "label 2 has 257 bytes; the limit is 256"},
      {"label_filename: 'long.txt'", "long.txt: label 1 has 257 bytes"},
      {"label_filename: 'many.txt'", "many.txt has more labels than the limit of 262144"},
      {"backend: 'python'", "'python'"},
      {"max_batch_size: -1", "max_batch_size is -1"},
      {"input { name: 'z' }", "input 'z'"},
      {"input { name: 'x' data_type: TYPE_FP16 }", "TYPE_FP32"},
      {"max_batch_size: 4 input { name: 'x' dims: [5] }", "[-1, 5]"},
      {"max_batch_size: 4 input { name: 'x' dims: [3, 3] reshape { shape: [4] } }",
       "differ in size"},
      {"frames { pad: 3 }", "NCHW or NHWC"},
      {"preset: 'imagenet'", "NCHW or NHWC"},
  };
  for (const auto& [settings, words] : cases) EXPECT_TRUE(Says(Load(Scaler(1), settings), words));
}

TEST_F(SettingsTest, HonoursATritonConfig) {
  options_.backend = "cuda";
  Write("m/1/model.onnx", Scaler(1));
  Write("m/names.txt", "a\nb\nc\nd\n");
  Write("m/config.pbtxt", R"(
      name: "m"
      platform: "onnxruntime_onnx"
      max_batch_size: 8
      input [{ name: "x", data_type: TYPE_FP32, dims: [2, 2], reshape { shape: [4] } }]
      output [{ name: "y" data_type: TYPE_FP32 dims: [4, 1] reshape { shape: [4] }
                label_filename: "names.txt" }]
      dynamic_batching { preferred_batch_size: [4, 8] max_queue_delay_microseconds: 100 }
      instance_group [{ count: 2 kind: KIND_CPU }]
      model_warmup [{ name: "w" inputs { key: "x" value { data_type: TYPE_FP32 zero_data: true } } }]
      optimization {
        graph { level: -1 }
        execution_accelerators { gpu_execution_accelerator: [{
          name: "tensorrt"
          parameters { key: "precision_mode" value: "FP16" }
          parameters { key: "trt_engine_cache_enable" value: "1" } }] } }
      parameters { key: "metadata" value { string_value: "{'task': 'detect'}" } })");
  ASSERT_OK(repository().Load("m"));
  const models::Signature signature = (*repository().Find("m"))->tensors();
  EXPECT_EQ(signature.max_batch_size, 8);
  EXPECT_EQ(
      signature.parameters,
      (Metadata{{"backend", "cpu"}, {"precision", "FP16"}, {"metadata", "{'task': 'detect'}"}}));
  const models::WireTensor x = FloatInput("x", {2, 2, 2}, {1, 4, 3, 2, 9, 0, 0, 0});
  EXPECT_EQ(Infer(x).shape("y"), (Dims{2, 4, 1}));
  const Reply best = Infer({.inputs = {x}, .outputs = {{"y", 1}}});
  EXPECT_EQ(best.shape("y"), (Dims{2, 1}));
  EXPECT_EQ(best.strings("y"), (Strings{"4.000000:1:b", "9.000000:0:a"}));

  Write("m/config.pbtxt", "backend: 'cpu' input { name: 'x' dims: [1, 4] }");
  ASSERT_OK(repository().Load("m"));
  EXPECT_EQ((*repository().Find("m"))->tensors().max_batch_size, 0);
  EXPECT_EQ(Infer(Classify(2)).shape("y"), Dims{2});

  Write("m/config.pbtxt", "detect { score_treshold: 0.5 }");
  EXPECT_TRUE(Says(repository().Load("m"), "score_treshold"));
}

}  // namespace
}  // namespace convlane::test
