#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <initializer_list>
#include <string>
#include <utility>
#include <vector>

#include "client/library/inference.h"

namespace convlane::client {
namespace {

using ::testing::ElementsAre;

NamedTensor Floats(std::string name, Dims shape, std::initializer_list<float> values) {
  return NamedTensor::Of(std::move(name), Tensor::Floats(std::move(shape), values));
}

NamedTensor Ints(std::string name, Dims shape, std::initializer_list<int64_t> values) {
  return NamedTensor::Of(std::move(name), Tensor::Ints(std::move(shape), values));
}

// Each is one letter.
NamedTensor Letters(std::string name, std::string_view letters) {
  std::string raw;
  for (const char letter : letters) raw += {1, 0, 0, 0, letter};
  const TensorType type = TensorType::Make(DType::kUint8, {std::ssize(raw)}).value();
  return {{std::move(name), "BYTES", {std::ssize(letters)}},
          Tensor::FromBytes(type, std::as_bytes(std::span(raw))).value()};
}

// Two frames with an object each. The second object has a map of 1x2, padded to 2x3.
InferReply Pipeline() {
  return {{Letters("labels", "ab"), Floats("scores", {2}, {1, 1}), Ints("classes", {2}, {0, 1}),
           Floats("boxes", {2, 4}, {0, 0, 1, 1, 2, 2, 3, 3}), Ints("counts", {2}, {1, 1}),
           Ints("truncated", {2}, {0, 0}), Ints("track_ids", {2}, {7, int64_t{1} << 40}),
           Ints("then/m/objects", {1}, {1}), Ints("then/m/cut", {2}, {1, 0}),
           Floats("then/m/values", {1, 2, 3, 1}, {1, 2, 0, 0, 0, 0}),
           Floats("then/m/region", {1, 4}, {2, 2, 3, 3}), Ints("then/m/map_sizes", {1, 2}, {1, 2})},
          {{"task", "detect"}, {"then/m/task", "dense"}}};
}

TEST(Answers, ASecondAnswerGoesToItsObject) {
  const Answers answers = ReadAnswers(Pipeline()).value();
  ASSERT_EQ(answers.size(), 2);
  const auto& first = std::get<Findings>(answers[0]);
  EXPECT_TRUE(first.list.at(0).then.empty());
  EXPECT_THAT(first.cut, ElementsAre("m"));
  const Finding& object = std::get<Findings>(answers[1]).list.at(0);
  EXPECT_EQ(object.track_id, int64_t{1} << 40);
  const auto& map = std::get<DenseMap>(object.then.at(0).answer);
  EXPECT_THAT(map.values.shape(), ElementsAre(1, 2, 1));
  EXPECT_THAT(map.values.ToFloats(), ElementsAre(1, 2));
}

TEST(Answers, IndicesAndSizesAreNotTrusted) {
  for (const NamedTensor& wrong :
       {Ints("then/m/objects", {1}, {2}), Ints("then/m/objects", {1}, {-1}),
        Ints("then/m/objects", {2}, {0, 1}), Ints("then/m/cut", {1}, {0}),
        Ints("then/m/map_sizes", {1, 2}, {1, 4}), Ints("then/m/map_sizes", {1, 2}, {0, 1}),
        Floats("then/m/values", {1, 2, 3, 0}, {}), Ints("track_ids", {1}, {7}),
        Floats("boxes", {2, 2}, {0, 0, 1, 1}), Floats("corners", {2, 2}, {0, 0, 1, 1}),
        Floats("keypoints", {2, 1, 1}, {0, 0}), Letters("masks", "0")}) {
    InferReply reply = Pipeline();
    reply.outputs.insert(reply.outputs.begin(), wrong);  // The first of a name counts.
    EXPECT_TRUE(absl::IsDataLoss(ReadAnswers(reply).status())) << ToString(wrong);
  }
}

}  // namespace
}  // namespace convlane::client
