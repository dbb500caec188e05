// Recurrent with each cell, on sequences that are empty, short, whole and too long.
#include <cmath>

#include "tests/tester/fixture.h"
#include "tests/tester/names.h"

namespace convlane::test {
namespace {

using enum Recurrent::Cell;

CONVLANE_BACKEND_SUITE(RecurrentTest, Backends());

struct Sizes {
  int64_t sequences = 6;
  int64_t places = 7;
  int64_t directions = 2;
  int64_t units = 13;
  bool whole = false;  // Every sequence has all its places.
  float input = 2;     // The largest.
};

Case Recurring(const Recurrent& op, const Sizes& sizes, const Result& result = {kFp32, kDense}) {
  const int64_t width = op.gates() * sizes.units;
  const float weight = 1 / std::sqrt(static_cast<float>(sizes.units));
  const auto places = static_cast<float>(sizes.places);
  const Values lengths = {.low = sizes.whole ? places : -2, .high = places + 3};
  Case test;
  const std::vector<Operand> others = {
      test.Constant({sizes.directions, sizes.units, width}, {-weight, weight}).last(),
      test.Constant({sizes.directions, width}, {-0.5F, 0.5F}).last(),
      test.Input(kFp32, {sizes.sequences, op.states(), sizes.directions, sizes.units},
                 result.layout, {-1, 1})
          .last(),
      test.Input(DType::kInt32, {sizes.sequences, 1, 1, 1}, result.layout, lengths).last()};
  return test
      .Input(kFp32, {sizes.sequences, sizes.places, sizes.directions, width}, result.layout,
             {-sizes.input, sizes.input})
      .Then(op, others, result);
}

TEST_P(RecurrentTest, EveryCellAndDirection) {
  for (const auto cell : {kPlain, kGru, kGruResetFirst, kLstm, kCoupledLstm}) {
    ExpectMatch(Recurring({cell, false}, {.directions = 1}));
    ExpectMatch(Recurring({cell, true}, {.directions = 1, .units = 1}));
    ExpectMatch(Recurring({cell, true}, {}, {kFp16, {.channels_after = 3}}));
  }
}

TEST_P(RecurrentTest, OtherActivationsAndAClip) {
  using enum Activation::Kind;
  for (const auto cell : {kPlain, kGruResetFirst, kLstm}) {
    ExpectMatch(
        Recurring({cell, true, {kHardSigmoid, 0.2F, 0.5F}, {kLeakyRelu, 0.1F}, {kRelu}}, {}));
    ExpectMatch(Recurring({.cell = cell, .clip = 0.7F}, {}));
  }
}

TEST_P(RecurrentTest, SaturatedGates) { ExpectMatch(Recurring({}, {.input = 300})); }

TEST_P(RecurrentTest, ALineOfText) {
  ExpectMatch(Recurring({kLstm, true}, {.sequences = 2, .places = 80, .units = 48, .whole = true}));
}

TEST_P(RecurrentTest, MoreColumnsThanThreads) {
  for (const int64_t units : {350, Recurrent::kMaxUnits}) {
    for (const auto cell : {kGruResetFirst, kLstm}) {
      ExpectMatch(Recurring(
          {cell}, {.sequences = 1, .places = 2, .directions = 1, .units = units, .whole = true}));
    }
  }
}

}  // namespace
}  // namespace convlane::test
