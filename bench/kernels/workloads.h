// The single operations that are timed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "tests/tester/case.h"

namespace convlane::bench {

struct Workload {
  std::string group;  // Totals are by group.
  std::string name;
  int count = 1;  // Its weight in the totals.
  test::Case test;
  std::optional<test::Case> planar;  // The same on separate planes, which cuDNN may prefer.
  std::optional<int64_t> bytes;      // That it must move, where those are not its buffers'.
};

// An empty list allows everything.
struct LayerFilter {
  std::vector<std::string> suites;
  std::vector<int64_t> batches;
  std::vector<std::string> dtypes;
};

// Convolutions with a bias and SiLU, from a table whose first line names its tab-separated
// columns: suite, count, n, h, w, c, k, r, stride, groups and dtype. Others are ignored.
absl::StatusOr<std::vector<Workload>> Layers(std::string_view table, const LayerFilter& filter);

std::vector<Workload> ImageOperations();

// The attention of common vision transformers.
std::vector<Workload> Attentions();

// Convolutions with a bias and ReLU: 1-D to 3-D, odd channels, groups, dilation, large kernels.
std::vector<Workload> RandomConvolutions(int count, uint64_t seed);

std::vector<Workload> Survey(uint64_t seed);

// One Copy of a rearranged view, as the graph compiler makes it.
test::Case CopyOfView(DType dtype, const Dims& shape,
                      absl::FunctionRef<View(const View&)> rearrange);
test::Case Resized(DType dtype, const Dims& shape, const test::Layout& layout, int64_t height,
                   int64_t width);
// About `candidates` of each frame's anchors pass the threshold, in clusters of one class.
test::Case Detection(DType dtype, const Detect& op, int64_t frames, int64_t anchors,
                     int64_t candidates);

}  // namespace convlane::bench
