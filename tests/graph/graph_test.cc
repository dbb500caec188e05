#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "server/engine/backends.h"
#include "server/graph/compile.h"
#include "server/graph/spatial.h"
#include "tests/graph/support/check.h"
#include "tests/graph/support/net.h"

namespace convlane::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

template <class T>
std::string Refusal(const absl::StatusOr<T>& result) {
  return std::string(result.status().message());
}

Value Counting(Net& net, const Dims& shape) {
  std::vector<float> values(Product(shape));
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i);
  return net.graph.AddConstant(Tensor::Floats(shape, values));
}

std::vector<float> Floats(const Net& net, Value value) {
  return net.graph.constant(value)->ToFloats();
}

TEST(Graph, FoldsConstants) {
  Net net;
  const Value x = Counting(net, {2, 3});
  EXPECT_THAT(Floats(net, net.Transpose(x, {1, 0})), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(Floats(net, net.Slice(x, 1, 2, 2, -2)), ElementsAre(2, 0, 5, 3));
  EXPECT_THAT(Floats(net, net.Pad(x, 1, 1, 0, 9)), ElementsAre(9, 0, 1, 2, 9, 3, 4, 5));
  EXPECT_THAT(Floats(net, net.Mul(x, Counting(net, {3}))), ElementsAre(0, 1, 4, 0, 4, 10));
  EXPECT_THAT(Floats(net, net.Apply(MatMul{}, {Counting(net, {2, 1, 2}), x})),
              ElementsAre(3, 4, 5, 9, 14, 19));
  EXPECT_TRUE(net.graph.nodes().empty());
}

TEST(Graph, LeavesHugeConstantsForRunTime) {
  Net net;
  EXPECT_EQ(net.graph.constant(net.Filled({1 << 15, 1 << 15}, 1)), nullptr);
  EXPECT_EQ(net.graph.constant(net.Add(net.Weights({1 << 14, 1}), net.Weights({1 << 14}))),
            nullptr);
}

TEST(Graph, StopsFoldingOnceItHasWorkedEnough) {
  Net net;
  const Value large = net.Filled({1 << 22}, 1);
  int folded = 0;
  for (int i = 0; i < 100; ++i) folded += net.graph.constant(net.Mean(large, {0})) != nullptr;
  EXPECT_GT(folded, 10);
  EXPECT_LT(folded, 50);
  EXPECT_NE(net.graph.constant(net.Add(net.Number(1), net.Number(2))), nullptr);
}

TEST(Graph, EmptySlicesAreConstantsThatConcatenationDrops) {
  Net net;
  const Value x = net.Input({2, 3});
  const Value empty = net.Slice(x, 1, 3, 0);
  EXPECT_NE(net.graph.constant(empty), nullptr);
  EXPECT_EQ(net.Concat({empty, x}), x);
  net.Output(empty);
  EXPECT_EQ(Refusal(graph::Compile(net.graph, {})), "");
}

TEST(Graph, RefusalsNameTheCause) {
  Net net;
  graph::Graph& graph = net.graph;
  const Value x = net.Input({1, 2, 3, 4});
  const Value y = net.Input({5});
  EXPECT_THAT(Refusal(graph.Reshaped(x, {5, 5})), HasSubstr("has 25 elements"));
  EXPECT_THAT(Refusal(graph.BroadcastTo(x, {2, 2, 6, 4})), HasSubstr("does not broadcast"));
  EXPECT_THAT(Refusal(graph.Transposed(x, {0, 1, 1, 3})), HasSubstr("each axis"));
  EXPECT_THAT(Refusal(graph.Sliced(x, 4, 0, 1)), HasSubstr("axis is 4"));
  EXPECT_THAT(Refusal(graph.Sliced(x, 3, 1, 3, INT64_MAX)), HasSubstr("does not fit"));
  EXPECT_THAT(Refusal(graph.Concatenated({x, y}, 0)), HasSubstr("only in axis 0"));
  EXPECT_THAT(Refusal(graph.Apply(Elementwise{Function::kAdd}, {x, y})), HasSubstr("broadcast"));
  EXPECT_THAT(Refusal(graph.Apply(Filter{}, {x, net.Input({1, 3, 3})})), HasSubstr("run time"));
  EXPECT_THAT(Refusal(graph::Focus(graph, x)), HasSubstr("must be even"));
  EXPECT_THAT(Refusal(graph::UpsampleNearest(graph, x, {1, 1, 0, 2})), HasSubstr("from 1"));
  EXPECT_THAT(Refusal(graph::UpsampleNearest(graph, x, {1, 1, 1 << 20, 1 << 20})),
              HasSubstr("too large"));
  graph.AddInput("frame", graph.type(x), {1, 1});
  EXPECT_THAT(Refusal(graph::Compile(graph, {})), HasSubstr("strides of 'frame'"));
}

TEST(Spatial, FocusTakesBlocksColumnByColumn) {
  Net net;
  const Value y = graph::Focus(net.graph, Counting(net, {1, 2, 2, 2})).value();
  EXPECT_THAT(Floats(net, y), ElementsAre(0, 4, 2, 6, 1, 5, 3, 7));
}

TEST(Spatial, UpsamplingRepeatsOnAnyNumberOfAxes) {
  Net net;
  EXPECT_THAT(Floats(net, graph::UpsampleNearest(net.graph, Counting(net, {2, 2}), {2, 3}).value()),
              ElementsAre(0, 0, 0, 1, 1, 1, 0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 2, 2, 2, 3, 3, 3));
  const Value x = Counting(net, Dims(6, 2));
  Value y = graph::UpsampleNearest(net.graph, x, {1, 1, 2, 2, 2, 2}).value();
  for (int axis = 2; axis < 6; ++axis) y = net.Slice(y, axis, 1, 2, 2);
  EXPECT_EQ(Floats(net, y), Floats(net, x));
}

TEST(Compile, ADeepGraphNeedsNoDeepStack) {
  Net net;
  Value x = net.Input({2, 3});
  for (int i = 0; i < 20000; ++i) x = net.Reshape(net.Transpose(net.Relu(x), {1, 0}), {2, 3});
  net.Output(x);
  EXPECT_TRUE(graph::Compile(net.graph, kGpuRules, {.precision = graph::Precision::kFloat16}).ok());
}

TEST(RandomGraphs, KeepTheirResultsUnderAllRulesAndOptions) {
  for (int seed = 0; seed < 200; ++seed) {
    const graph::Graph graph = RandomGraph(seed);
    const Reference reference(graph);
    for (int choice = 0; choice < 8; ++choice) {
      const LayoutRules rules = {.half_storage = seed % 4 != 0,
                                 .channel_slices = (choice & 1) != 0,
                                 .pixel_alignment_bytes = (choice & 2) != 0 ? 16 : 1};
      const graph::CompileOptions options = {.precision = static_cast<graph::Precision>(seed % 3),
                                             .rewrites = (choice & 4) != 0};
      SCOPED_TRACE(testing::Message() << "seed " << seed << ", choice " << choice);
      const absl::StatusOr<Program> program = graph::Compile(graph, rules, options);
      ASSERT_EQ(Refusal(program), "");
      ASSERT_EQ(BrokenRule(*program), "") << Listing(*program);
      ASSERT_EQ(reference.Mismatch(*program, CpuBackend()), "") << Listing(*program);
    }
  }
}

class RandomGraphsOn : public testing::TestWithParam<std::string_view> {};

TEST_P(RandomGraphsOn, MatchTheReference) {
  engine::Backends backends;
  const absl::StatusOr<const Backend*> backend = backends.Get(GetParam());
  if (!backend.ok()) GTEST_SKIP() << backend.status().message();
  // cuDNN takes up to a second to plan one convolution.
  for (int seed = 1000; seed < (GetParam() == "cudnn" ? 1010 : 1150); ++seed) {
    const graph::Graph graph = RandomGraph(seed);
    const Reference reference(graph);
    for (const auto precision : {graph::Precision::kFloat32, graph::Precision::kFloat16}) {
      const Program program =
          graph::Compile(graph, (*backend)->layout_rules(), {.precision = precision}).value();
      ASSERT_EQ(reference.Mismatch(program, **backend), "") << "seed " << seed << "\n"
                                                            << Listing(program);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, RandomGraphsOn, testing::ValuesIn(engine::Backends::kNames),
                         [](const auto& info) { return std::string(info.param); });

}  // namespace
}  // namespace convlane::test
