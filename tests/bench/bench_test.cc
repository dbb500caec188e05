#include <gtest/gtest.h>

#include <set>
#include <sstream>

#include "bench/kernels/extremes.h"
#include "bench/kernels/networks.h"
#include "bench/kernels/operations.h"

namespace convlane::bench {
namespace {

const std::string kHeader = "suite\tcount\tn\th\tw\tc\tk\tr\tstride\tgroups\tdtype";
const std::string kFirst = "a\t2\t1\t9\t7\t8\t16\t3\t2\t1\tfp16";
const std::string kSecond = "b\t1\t4\t5\t5\t6\t6\t1\t1\t3\tfp32";

std::string Refusal(const std::string& row) {
  return std::string(Layers(kHeader + "\n" + row, {}).status().message());
}

TEST(LayersTest, ReadsATableAsASpreadsheetSavesIt) {
  const auto layers =
      Layers("\uFEFF" + kHeader + "\r\n" + kFirst + "\r\n\r\n" + kSecond + "\r\n", {});
  ASSERT_TRUE(layers.ok()) << layers.status();
  ASSERT_EQ(layers->size(), 2);
  EXPECT_EQ(layers->front().name, "1x9x7 8>16 3x3 stride 2 silu");
  EXPECT_EQ(layers->front().count, 2);
  EXPECT_EQ(layers->back().group, "b batch 4 fp32");
}

TEST(LayersTest, Filters) {
  const std::string table = kHeader + "\n" + kFirst + "\n" + kSecond;
  EXPECT_EQ(Layers(table, {.suites = {"b"}})->size(), 1);
  EXPECT_EQ(Layers(table, {.batches = {1, 4}, .dtypes = {"fp16"}})->size(), 1);
  EXPECT_EQ(Layers(table, {.batches = {2}}).status().message(), "no layer is left to time");
}

TEST(LayersTest, RefusalsNameTheLineAndTheCause) {
  EXPECT_EQ(Refusal("a\t1\t1\t9\t7\t8\t16\t3\t0\t1\tfp16"),
            "line 2: column stride is '0'; it must be a whole number, at least 1");
  EXPECT_EQ(Refusal("a\t1\t1\t9\t7\t8\t16\t3\t1\t1"),
            "line 2: column dtype is ''; it must be fp16 or fp32");
  EXPECT_EQ(Refusal("a\t1\t1\t9\t7\t8\t16\t3\t1\t3\tfp16"),
            "line 2: groups is 3; it must divide the input's 8 channels");
}

TEST(RandomConvolutionsTest, DependOnTheSeedAlone) {
  std::set<std::string> names;
  for (const uint64_t seed : {1, 1, 2}) {
    for (const Workload& workload : RandomConvolutions(5, seed)) names.insert(workload.name);
  }
  EXPECT_EQ(names.size(), 10);
}

TEST(OperationsTest, TimesAndChecksEachRowOnTheCpu) {
  std::ostringstream out;
  const absl::Status status = TimeOperations(*Layers(kHeader + "\n" + kFirst + "\n" + kSecond, {}),
                                             {.backend = "cpu"}, {.kernels = true}, out);
  EXPECT_TRUE(status.ok()) << out.str();
  EXPECT_NE(out.str().find("weighted sum, a batch 1 fp16"), std::string::npos);
  EXPECT_NE(out.str().find("weighted sum, b batch 4 fp32"), std::string::npos);
}

TEST(SurveyTest, HasEveryPrimitive) {
  std::set<size_t> primitives;
  for (const Workload& workload : Survey(1)) {
    const Program program = workload.test.Build();
    for (const Step& step : program.steps) primitives.insert(step.op().index());
  }
  EXPECT_EQ(primitives.size(), std::variant_size_v<Op>);
}

// Only results are judged here: times depend on the machine.
TEST(ExtremesTest, AreRightOnTheCpu) {
  std::ostringstream out;
  TimeExtremes({.count = 300, .most_elements = 20'000}, {.backend = "cpu"}, out).IgnoreError();
  EXPECT_EQ(out.str().find("FAILED"), std::string::npos) << out.str();
  EXPECT_NE(out.str().find("\nworst"), std::string::npos);
}

TEST(NetworkRunTest, TakesABatchAndAPrecisionAfterThePath) {
  const NetworkRun plain = *ParseNetworkRun("v@2/a.onnx", {.batch = 3});
  EXPECT_EQ(std::pair(plain.path.string(), plain.batch), std::pair(std::string("v@2/a.onnx"), 3L));
  const NetworkRun full = *ParseNetworkRun("v@2/a.onnx@8:fp32", {.batch = 3});
  EXPECT_EQ(std::tuple(full.path, full.batch, full.precision),
            std::tuple(plain.path, 8, DType::kFloat32));
  EXPECT_FALSE(ParseNetworkRun("a.onnx@0", {}).ok());
  EXPECT_FALSE(ParseNetworkRun("a.onnx@1:int8", {}).ok());
}

}  // namespace
}  // namespace convlane::bench
