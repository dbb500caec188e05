#pragma once

#include <cstring>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "kernels/backend/device.h"

namespace convlane::schedule {

// Copies happen only when waited for, as late as a GPU may make them.
class FakeQueue : public Queue {
 public:
  absl::Status Copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    pending_.emplace_back([=] { std::memcpy(to, from, bytes); });
    return absl::OkStatus();
  }
  absl::Status Wait() override {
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

 private:
  std::vector<std::function<void()>> pending_;
};

}  // namespace convlane::schedule
