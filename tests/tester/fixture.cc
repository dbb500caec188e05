#include "tests/tester/fixture.h"

#include <map>
#include <memory>

#include "absl/status/status_macros.h"
#include "kernels/cpu/backend.h"
#include "kernels/cudnn/backend.h"
#include "tests/oracle/oracle.h"

namespace convlane::test {
namespace {

// Larger steps are checked on a sample.
constexpr int64_t kMostOracleOperations = 60'000'000;
// More would only bury the first.
constexpr int kMostFailuresShown = 4;

using MadeBackend = absl::StatusOr<std::unique_ptr<Backend>>;

Path Cuda(std::string name, cuda::ConvPath conv_path, std::optional<int> capability = {}) {
  return {.name = std::move(name),
          .kind = Path::Kind::kCuda,
          .options = {.conv_path = conv_path, .capability = capability}};
}

MadeBackend Make(const Path& path) {
  if (path.kind == Path::Kind::kCpu) return cpu::MakeBackend();
#ifdef CONVLANE_CUDA
  if (path.kind == Path::Kind::kCuda) return cuda::MakeBackend(path.options);
  return cudnn::MakeBackend({.engines = 3, .compiled_engines = 1});  // Compiling is slow.
#else
  return absl::UnavailableError("this build has no CUDA");
#endif
}

const MadeBackend& SharedBackend(const Path& path) {
  // Never destroyed, for CUDA may shut down first.
  static auto& backends = *new std::map<std::string, MadeBackend>();
  if (!backends.contains(path.name)) backends.emplace(path.name, Make(path));
  return backends.at(path.name);
}

absl::StatusOr<Compiled> CompileWithoutGpu([[maybe_unused]] Program program,
                                           [[maybe_unused]] const cuda::Options& options) {
#ifdef CONVLANE_CUDA
  return cuda::Compile(std::move(program), TargetOf(options));
#else
  return Compiled();
#endif
}

}  // namespace

cuda::Target TargetOf(const cuda::Options& options) {
  const std::map<int, int> shared_kib = {{75, 64}, {80, 163}, {86, 99}, {90, 227}};
  const int capability = options.capability.value_or(90);
  return {.capability = capability,
          .shared_bytes_per_block = shared_kib.at(capability) * 1024,
          .conv_path = options.conv_path};
}

void PrintTo(const Path& path, std::ostream* out) { *out << path.name; }

std::vector<Path> Backends() {
  return {{.name = "cpu", .kind = Path::Kind::kCpu},
          {.name = "cudnn", .kind = Path::Kind::kCudnn},
          Cuda("cuda_wgmma", cuda::ConvPath::kWgmma),
          Cuda("cuda_mma75", cuda::ConvPath::kMma, 75)};
}

std::vector<Path> ConvPaths() {
  std::vector<Path> paths = Backends();
  paths.push_back(Cuda("cuda_mma80", cuda::ConvPath::kMma, 80));
  paths.push_back(Cuda("cuda_mma86", cuda::ConvPath::kMma, 86));
  paths.push_back(Cuda("cuda_mma", cuda::ConvPath::kMma));
  paths.push_back(Cuda("cuda_simt", cuda::ConvPath::kSimt));
  return paths;
}

void BackendTest::SetUp() {
  const MadeBackend& made = SharedBackend(GetParam());
  if (made.ok()) {
    backend_ = made->get();
    return;
  }
  ASSERT_TRUE(absl::IsUnavailable(made.status())) << made.status();
  why_absent_ = made.status().message();
}

void BackendTest::TearDown() {
  if (!why_absent_.empty() && !IsSkipped()) GTEST_SKIP() << why_absent_;
}

absl::StatusOr<Runner> BackendTest::Prepare(const Case& test_case) const {
  if (backend_ == nullptr) {
    ASSIGN_OR_RETURN(Compiled compiled, CompileWithoutGpu(test_case.Build(), GetParam().options));
    // Only the packing is tried, so the buffers need no room.
    for (Buffer& buffer : compiled.program.buffers) {
      if (!buffer.constant) buffer.bytes = 0;
    }
    return Runner::Make(std::move(compiled), {});
  }
  ASSIGN_OR_RETURN(Compiled compiled, backend_->Compile(test_case.Build()));
  return Runner::Make(std::move(compiled), test_case.Contents());
}

void BackendTest::Expect(const Case& test_case, const Judge& judge) {
  if (failures_ >= kMostFailuresShown || (backend_ == nullptr && !is(Path::Kind::kCuda))) return;
  const auto fail = [&](const std::string& why) {
    ++failures_;
    ADD_FAILURE() << test_case.Describe() << why;
  };
  absl::StatusOr<Runner> runner = Prepare(test_case);
  if (!runner.ok()) {
    fail(runner.status().ToString());
    return;
  }
  if (backend_ == nullptr) return;
  for (int round = 0; round < runner->rounds() && failures_ < kMostFailuresShown; ++round) {
    const absl::Status status = runner->Run(round, backend_->device());
    const std::string wrong = status.ok() ? judge(*runner) : status.ToString();
    if (!wrong.empty()) fail(runner->DescribeTasks(round) + wrong);
  }
}

void BackendTest::ExpectMatch(const Case& test_case) {
  std::vector<oracle::Prediction> predictions;
  Expect(test_case, [&](const Runner& runner) {
    if (predictions.empty()) {
      // The runner has checked that the inputs are unchanged.
      const Program program = test_case.Build();
      std::vector<const std::byte*> buffers(program.buffers.size());
      for (const Program::Port& port : program.inputs) {
        buffers[port.operand.buffer] = runner.buffer(port.operand.buffer);
      }
      predictions = oracle::Predict(program, buffers, kMostOracleOperations);
    }
    std::string wrong = predictions.empty() ? "the case has no output" : "";
    for (const oracle::Prediction& prediction : predictions) {
      wrong += oracle::Mismatches(prediction, runner.buffer(prediction.operand.buffer));
    }
    return wrong;
  });
}

}  // namespace convlane::test
