#include "kernels/cpu/device.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/backend/resources.h"
#include "kernels/host/parallel.h"
#include "kernels/ops/arithmetic.h"
#include "kernels/ops/pages.h"
#include "kernels/ops/program.h"

namespace convlane::cpu {
namespace {

struct HostRecording : Recording {
  absl::Status Run() const {
    for (const Launch& launch : launches) RETURN_IF_ERROR(launch.run(nullptr));
    return absl::OkStatus();
  }

  std::vector<Launch> launches;
};

class HostQueue : public Queue {
 public:
  absl::Status Copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    const auto copy = [&](int64_t begin, int64_t end) {
      std::copy(from + begin, from + end, to + begin);
    };
    if (bytes < kCopyWorthThreads) {
      copy(0, bytes);
    } else {
      host::RunOnLeader([&] { host::ParallelFor(bytes, bytes, copy); });
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Recording>> Record(std::vector<Launch> launches) override {
    auto recording = std::make_unique<HostRecording>();
    recording->launches = std::move(launches);
    return recording;
  }

  absl::Status Replay(const Recording& recording) override {
    const auto& recorded = static_cast<const HostRecording&>(recording);
    // A launch goes to the leader by itself if it needs threads. Several go there together.
    if (recorded.launches.size() == 1) return recorded.Run();
    absl::Status status;
    host::RunOnLeader([&] { status = recorded.Run(); });
    return status;
  }

  absl::Status Mark(int mark) override {
    marks_[mark] = std::chrono::steady_clock::now();
    return absl::OkStatus();
  }

  absl::Status Wait() override { return absl::OkStatus(); }

  absl::StatusOr<double> MicrosBetween(int first_mark, int second_mark) override {
    return std::chrono::duration<double, std::micro>(marks_[second_mark] - marks_[first_mark])
        .count();
  }

 private:
  std::array<std::chrono::steady_clock::time_point, kMarks> marks_;
};

class HostDevice : public Device {
 public:
  std::string name() const override {
    const int threads = host::TeamSize();
    return absl::StrCat("CPU, ", threads, threads == 1 ? " thread" : " threads");
  }

  bool is_host() const override { return true; }

  absl::StatusOr<MemoryUse> memory_use() const override {
    return MemoryUse{.used_bytes = *used_bytes_, .total_bytes = total_bytes_};
  }

  absl::StatusOr<Memory> Allocate(int64_t bytes) override {
    // Linux would grant more than it has, and kill the process when the pages were touched.
    if (bytes > total_bytes_ - *used_bytes_) return OutOfMemory(bytes);
    const int64_t alignment = bytes >= kHugePageBytes ? kHugePageBytes : kBufferAlignment;
    const int64_t size = RoundUp(std::max<int64_t>(bytes, 1), kBufferAlignment);
    void* data = nullptr;
    if (posix_memalign(&data, alignment, size) != 0) return OutOfMemory(bytes);
    AdviseHugePages(data, size);
    *used_bytes_ += size;
    return Memory(static_cast<std::byte*>(data), [used = used_bytes_, size](std::byte* freed) {
      std::free(freed);
      *used -= size;
    });
  }

  absl::StatusOr<Memory> AllocatePinned(int64_t bytes) override { return Allocate(bytes); }

  absl::StatusOr<std::unique_ptr<Queue>> NewQueue() override {
    return std::make_unique<HostQueue>();
  }

 private:
  absl::Status OutOfMemory(int64_t bytes) const {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot allocate ", bytes, " bytes: ", used_bytes_->load(), " of the ",
                     total_bytes_, " that plans may have are in use"));
  }

  // The rest is for requests, replies and the weights as they were read.
  int64_t total_bytes_ = UsableMemoryBytes() / 2;
  // Memory may outlive the device.
  std::shared_ptr<std::atomic<int64_t>> used_bytes_ = std::make_shared<std::atomic<int64_t>>(0);
};

}  // namespace

std::unique_ptr<Device> MakeDevice() { return std::make_unique<HostDevice>(); }

}  // namespace convlane::cpu
