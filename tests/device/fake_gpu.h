#pragma once

#include <cstring>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "kernels/backend/device.h"

namespace convlane::device {

// Copies happen only when waited for, as late as a GPU may make them.
class FakeQueue : public Queue {
 public:
  absl::Status Copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    ++copies;
    pending_.emplace_back([=] { std::memcpy(to, from, bytes); });
    return absl::OkStatus();
  }
  absl::Status Wait() override {
    ++waits;
    for (const auto& copy : std::exchange(pending_, {})) copy();
    return broken ? absl::InternalError("illegal address") : absl::OkStatus();
  }
  absl::StatusOr<std::unique_ptr<Recording>> Record(std::vector<Launch>) override {
    return std::make_unique<Recording>();
  }
  absl::Status Replay(const Recording&) override { return absl::OkStatus(); }
  absl::Status Mark(int) override { return absl::OkStatus(); }
  absl::StatusOr<double> MicrosBetween(int, int) override { return 0.0; }

  bool broken = false;
  int copies = 0;
  int waits = 0;

 private:
  std::vector<std::function<void()>> pending_;
};

class FakeGpu : public Device {
 public:
  std::string name() const override { return "fake"; }
  bool is_host() const override { return false; }
  absl::StatusOr<MemoryUse> memory_use() const override { return MemoryUse{}; }
  absl::StatusOr<Memory> Allocate(int64_t bytes) override {
    return Memory(new std::byte[bytes], std::default_delete<std::byte[]>());
  }
  absl::StatusOr<Memory> AllocatePinned(int64_t bytes) override { return Allocate(bytes); }
  absl::StatusOr<std::unique_ptr<Queue>> NewQueue() override {
    auto queue = std::make_unique<FakeQueue>();
    queues.push_back(queue.get());
    return queue;
  }
  bool IsPinned(const void* address) const override { return address == pinned; }

  const void* pinned = nullptr;
  std::vector<FakeQueue*> queues;
};

}  // namespace convlane::device
