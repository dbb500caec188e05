#include "kernels/cuda/runtime/device.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "kernels/cuda/backend.h"
#include "kernels/cuda/runtime/launch.h"
#include "tests/tester/case.h"

namespace convlane::cuda {
namespace {

TEST(TargetTest, OlderCodeGetsThatGpusLimits) {
  const Target turing = LimitedTo({}, 75);
  EXPECT_EQ(turing.capability, 75);
  EXPECT_EQ(turing.shared_bytes_per_block, 64 * 1024);
  EXPECT_EQ(turing.conv_path, ConvPath::kMma);
  EXPECT_EQ(LimitedTo({}, 89).shared_bytes_per_block, 99 * 1024);
  EXPECT_EQ(LimitedTo({.conv_path = ConvPath::kSimt}, 80).conv_path, ConvPath::kSimt);
}

TEST(TargetTest, OlderCodeIsPointedOut) {
  EXPECT_TRUE(OlderCodeWarning("NVIDIA L4", 89, LimitedTo({}, 75))
                  .starts_with("the NVIDIA L4 (sm_89) runs code for sm_75,"));
  EXPECT_TRUE(OlderCodeWarning("H100", 90, {.conv_path = ConvPath::kMma})
                  .starts_with("the H100 (sm_90a) runs code for sm_90,"));
  EXPECT_EQ(OlderCodeWarning("NVIDIA L4", 89, LimitedTo({}, 89)), "");
  EXPECT_EQ(OlderCodeWarning("H100", 90, {}), "");
}

TEST(TargetTest, LimitsNeverRise) {
  EXPECT_EQ(LimitedTo({}, 120).capability, 90);
  EXPECT_EQ(LimitedTo({}, 90).conv_path, ConvPath::kWgmma);
  EXPECT_EQ(LimitedTo(LimitedTo({}, 86), 80).shared_bytes_per_block, 99 * 1024);
}

TEST(TargetTest, RefusesACapabilityWithNoCode) {
  EXPECT_EQ(MakeBackend({.capability = 70}).status().code(), absl::StatusCode::kInvalidArgument);
}

class DeviceTest : public testing::Test {
 protected:
  void SetUp() override {
    absl::StatusOr<Gpu> gpu = OpenGpu();
    if (absl::IsUnavailable(gpu.status())) GTEST_SKIP() << gpu.status().message();
    gpu_ = std::move(gpu).value();
    queue_ = gpu_.device->NewQueue().value();
  }

  Gpu gpu_;
  std::unique_ptr<Queue> queue_;
};

TEST_F(DeviceTest, SurvivesRunningOutOfMemory) {
  const int64_t total = gpu_.device->memory_use().value().total_bytes;
  EXPECT_EQ(gpu_.device->Allocate(2 * total).status().code(), absl::StatusCode::kResourceExhausted);
  EXPECT_EQ(gpu_.device->Allocate(1).status(), absl::OkStatus());
}

TEST_F(DeviceTest, RecordsAgainAfterALaunchFails) {
  const Launch failing{.run = [](StreamHandle) { return absl::AbortedError("no"); }};
  EXPECT_EQ(queue_->Record({failing}).status(), absl::AbortedError("no"));
  const auto empty = queue_->Record({});
  ASSERT_EQ(empty.status(), absl::OkStatus());
  EXPECT_EQ(queue_->Replay(**empty), absl::OkStatus());
  EXPECT_EQ(queue_->Wait(), absl::OkStatus());
}

TEST_F(DeviceTest, OtherThreadsAllocateWhileOneRecords) {
  absl::Status allocated;
  const Launch launch{.run = [&](StreamHandle) {
    std::thread([&] { allocated = gpu_.device->Allocate(1 << 20).status(); }).join();
    return absl::OkStatus();
  }};
  EXPECT_EQ(queue_->Record({launch}).status(), absl::OkStatus());
  EXPECT_EQ(allocated, absl::OkStatus());
}

// Each round forks into a kernel, a chain of two and a memcpy node, and then joins them. A kernel
// that started early, or was not held back by all three, would read the round before.
TEST_F(DeviceTest, JoinsWaitForEveryBranch) {
  constexpr int64_t kCount = 1 << 22;
  constexpr int64_t kBytes = kCount * sizeof(int);
  constexpr int kRounds = 12;
  test::Case sum;
  const Operand b = sum.Input(DType::kInt32, {kCount}).last();
  const Operand c = sum.Input(DType::kInt32, {kCount}).last();
  const Operand a = sum.Input(DType::kInt32, {kCount}).last();
  const Operand y = sum.Then(Elementwise{Function::kMulAdd}, {b, c}).last();
  const Compiled compiled = Compile(sum.Build(), gpu_.target).value();

  const Memory memory = gpu_.device->Allocate(6 * kBytes).value();
  const auto slot = [&](int index) { return memory.get() + index * kBytes; };
  enum Slot : uint8_t { kOne, kX, kLeft, kMiddle, kRight, kCopy };
  const auto multiply_add = [&](Slot to, Slot first, Slot second, Slot third) {
    std::vector<std::byte*> buffers(compiled.program.buffers.size());
    buffers[y.buffer] = slot(to);
    buffers[a.buffer] = slot(first);
    buffers[b.buffer] = slot(second);
    buffers[c.buffer] = slot(third);
    return [&compiled, buffers](StreamHandle stream) {
      return compiled.tasks[0].kernels[0].run({.buffers = buffers, .stream = stream});
    };
  };
  const auto copy = [&](StreamHandle stream) {
    return ToStatus(cudaMemcpyAsync(slot(kCopy), slot(kX), kBytes, cudaMemcpyDefault,
                                    static_cast<cudaStream_t>(stream)),
                    "copying");
  };

  std::vector<Launch> launches = {{[](StreamHandle) { return absl::OkStatus(); }}};
  uint32_t expected = 1;
  for (int round = 0; round < kRounds; ++round) {
    const int fork = static_cast<int>(launches.size()) - 1;
    launches.push_back({multiply_add(kLeft, kX, kOne, kOne), {fork}});
    launches.push_back({multiply_add(kMiddle, kX, kOne, kOne), {fork}});
    launches.push_back({multiply_add(kRight, kMiddle, kOne, kOne), {fork + 2}});
    launches.push_back({copy, {fork}});
    launches.push_back({multiply_add(kX, kLeft, kRight, kCopy), {fork + 1, fork + 3, fork + 4}});
    expected = (expected + 1) * (expected + 2) + expected;
  }
  const auto recording = queue_->Record(std::move(launches));
  ASSERT_EQ(recording.status(), absl::OkStatus());

  std::vector<uint32_t> values(kCount, 1);
  auto* host = reinterpret_cast<std::byte*>(values.data());
  absl::Status status = queue_->Copy(slot(kOne), host, kBytes);
  status.Update(queue_->Copy(slot(kX), host, kBytes));
  status.Update(queue_->Mark(0));
  status.Update(queue_->Replay(**recording));
  status.Update(queue_->Mark(1));
  status.Update(queue_->Copy(host, slot(kX), kBytes));
  status.Update(queue_->Wait());
  ASSERT_EQ(status, absl::OkStatus());
  EXPECT_EQ(std::ranges::count(values, expected), kCount);
  EXPECT_GT(queue_->MicrosBetween(0, 1).value(), 0);
}

TEST_F(DeviceTest, AllWhoOpenTheGpuShareIt) { EXPECT_EQ(OpenGpu()->device, gpu_.device); }

}  // namespace
}  // namespace convlane::cuda
