// A detector's three last steps come through the compiler with no copies between them.
#include "server/graph/detect.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "tests/graph/support/check.h"
#include "tests/graph/support/net.h"
#include "tests/vision/table.h"

namespace convlane::test {
namespace {

TEST(AddDetection, FollowsAHeadInEitherPrecision) {
  static constexpr char kNeverRead = 0;
  const Detect detect{.boxes = Detect::Boxes::kCentreSize, .classes = 4, .max_detections = 10};
  const DetectRow row{{.data = &kNeverRead}, {.score_threshold = 0.1F, .iou_threshold = 0.5F}};
  Net net;
  const Value table = net.graph.AddConstant(MakeTable(std::vector(2, row), detect.classes));
  const Value map = net.Conv(net.Transpose(net.Input({2, 3, 5, 8}), {0, 3, 1, 2}));
  const Value head = net.Transpose(net.Reshape(map, {2, 8, 15}), {0, 2, 1});
  net.Output(graph::AddDetection(net.graph, detect, table, head).value());

  const std::vector<std::string> last_steps = {"conv 1x1", "decode boxes of 4 classes",
                                               "select boxes nms", "gather boxes"};
  const Program exact = graph::Compile(net.graph, kGpuRules).value();
  EXPECT_EQ(StepsOf(exact), last_steps);
  EXPECT_EQ(Reference(net.graph).Mismatch(exact, CpuBackend()), "");

  const Program half =
      graph::Compile(net.graph, kGpuRules, {.precision = graph::Precision::kFloat16}).value();
  std::vector<std::string> steps = StepsOf(half);
  steps.erase(steps.begin());  // The input's conversion.
  EXPECT_EQ(steps, last_steps);
  for (const Operand& output : half.steps[2].outputs()) EXPECT_TRUE(output.view.IsDense());
}

}  // namespace
}  // namespace convlane::test
