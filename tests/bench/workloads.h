// The single operations that are timed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "tests/tester/case.h"

namespace convlane::bench {

struct Workload {
  std::string group;  // Totals are by group.
  std::string name;
  int count = 1;  // Its weight in the totals.
  test::Case test;
  std::optional<test::Case> planar;  // The same on separate planes, which cuDNN may prefer.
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

// Convolutions with a bias and ReLU: 1-D to 3-D, odd channels, groups, dilation, large kernels.
std::vector<Workload> RandomConvolutions(int count, uint64_t seed);

}  // namespace convlane::bench
