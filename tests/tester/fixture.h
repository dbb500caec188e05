// The fixture that runs cases on every back end and forced kernel path.
//
// Tests are named Suite.Test/path, so --gtest_filter='Depthwise*/cuda_mma75' picks both.
#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "kernels/backend/backend.h"
#include "kernels/cuda/backend.h"
#include "tests/tester/case.h"
#include "tests/tester/runner.h"

namespace convlane::test {

struct Path {
  enum class Kind : uint8_t { kCpu, kCudnn, kCuda };

  std::string name;
  Kind kind = Kind::kCpu;
  cuda::Options options;
};
void PrintTo(const Path& path, std::ostream* out);

// The GPU that options stand for where there is none: an H100, a T4, an A100 or an A10.
cuda::Target TargetOf(const cuda::Options& options);

std::vector<Path> ConvPaths();  // Every back end, with each way to convolve.
std::vector<Path> Backends();   // Every back end; cuda also as on the oldest GPU.

// Where a back end is absent its tests are skipped. The cuda ones still compile their cases first.
class BackendTest : public testing::TestWithParam<Path> {
 protected:
  // Says what is wrong with a run's results, or nothing.
  using Judge = std::function<std::string(const Runner&)>;

  void SetUp() override;
  void TearDown() override;

  // These run `test_case` with each of its tasks' kernels. Several threads may call them.
  void ExpectMatch(const Case& test_case);  // With the oracle.
  void Expect(const Case& test_case, const Judge& judge);

  const Backend* backend() const { return backend_; }  // Null if it is absent.
  bool is(Path::Kind kind) const { return GetParam().kind == kind; }

 private:
  absl::StatusOr<Runner> Prepare(const Case& test_case) const;

  const Backend* backend_ = nullptr;
  std::string why_absent_;
  std::atomic<int> failures_ = 0;
};

}  // namespace convlane::test

// NOLINTBEGIN(bugprone-macro-parentheses): `Suite` names a class.
#define CONVLANE_BACKEND_SUITE(Suite, paths)             \
  class Suite : public ::convlane::test::BackendTest {}; \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(paths), ::testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)
