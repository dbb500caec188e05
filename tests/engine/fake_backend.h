// The cpu back end's tasks on a pretend GPU: its memory is bounded, its clock is counted, and it
// replays a recording in a new valid order each time. Recordings run one at a time.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <functional>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "tests/graph/support/check.h"
#include "tests/tester/random.h"

namespace convlane::test {

class FakeDevice : public Device {
 public:
  std::string name() const override { return "fake"; }
  bool is_host() const override { return false; }
  absl::StatusOr<MemoryUse> memory_use() const override {
    return MemoryUse{used_bytes, total_bytes};
  }

  absl::StatusOr<Memory> Allocate(int64_t bytes) override {
    RETURN_IF_ERROR(fault());
    if (used_bytes + bytes > total_bytes) return absl::ResourceExhaustedError("out of memory");
    ASSIGN_OR_RETURN(const Memory real, AllocatePinned(bytes));
    used_bytes += bytes;
    return Memory(real.get(), [this, real, bytes](std::byte*) { used_bytes -= bytes; });
  }
  absl::StatusOr<Memory> AllocatePinned(int64_t bytes) override {
    return CpuBackend().device().Allocate(bytes);
  }
  absl::StatusOr<std::unique_ptr<Queue>> NewQueue() override {
    return std::make_unique<FakeQueue>(*this);
  }

  std::atomic<int64_t> used_bytes = 0;
  std::atomic<int64_t> total_bytes = int64_t{1} << 30;
  std::atomic<double> clock_micros = 0;
  // Asked by each allocation and wait. It may block.
  std::function<absl::Status()> fault = absl::OkStatus;

 private:
  struct Launches : Recording {
    explicit Launches(std::vector<Launch> launches) : all(std::move(launches)) {}
    std::vector<Launch> all;
  };

  class FakeQueue : public Queue {
   public:
    explicit FakeQueue(FakeDevice& device) : device_(device) {}

    absl::Status Copy(std::byte* to, const std::byte* from, int64_t bytes) override {
      std::memcpy(to, from, bytes);
      return absl::OkStatus();
    }
    absl::StatusOr<std::unique_ptr<Recording>> Record(std::vector<Launch> launches) override {
      return std::make_unique<Launches>(std::move(launches));
    }
    absl::Status Replay(const Recording& recording) override {
      const std::vector<Launch>& launches = static_cast<const Launches&>(recording).all;
      const std::scoped_lock lock(device_.replaying_);
      std::vector<bool> done(launches.size());
      while (std::ranges::count(done, false) > 0) {
        const int64_t next = device_.random_.Int(0, std::ssize(launches) - 1);
        if (done[next]) continue;
        if (!std::ranges::all_of(launches[next].after, [&](int i) { return done[i]; })) continue;
        RETURN_IF_ERROR(launches[next].run(nullptr));
        done[next] = true;
      }
      return absl::OkStatus();
    }
    absl::Status Mark(int mark) override {
      marks_[mark] = device_.clock_micros;
      return absl::OkStatus();
    }
    absl::Status Wait() override { return device_.fault(); }
    absl::StatusOr<double> MicrosBetween(int first_mark, int second_mark) override {
      return marks_[second_mark] - marks_[first_mark];
    }

   private:
    FakeDevice& device_;
    std::array<double, kMarks> marks_ = {};
  };

  std::mutex replaying_;
  Random random_{1};
};

class FakeBackend : public Backend {
 public:
  struct KernelSpec {
    std::string name;
    double micros = 0;  // Negative for one that fails.
  };

  std::string_view name() const override { return "fake"; }
  Device& device() const override { return device_; }
  LayoutRules layout_rules() const override { return kGpuRules; }

  absl::StatusOr<Compiled> Compile(Program program) const override {
    ASSIGN_OR_RETURN(Compiled compiled, CpuBackend().Compile(std::move(program)));
    for (Task& task : compiled.tasks) {
      const auto run = std::exchange(task.kernels, {})[0].run;
      for (const KernelSpec& spec : kernels) {
        task.kernels.push_back({spec.name, [this, run, spec](const Bindings& bindings) {
                                  if (spec.micros < 0) return absl::InternalError(spec.name);
                                  device_.clock_micros += spec.micros;
                                  return run(bindings);
                                }});
      }
      for (Packing& packing : task.packings) {
        packing.pack = [this, pack = packing.pack](auto constants, auto packed) {
          ++packs;
          return pack(constants, packed);
        };
      }
    }
    return compiled;
  }

  double clock_micros() const { return device_.clock_micros; }
  int64_t used_bytes() const { return device_.used_bytes; }
  void set_capacity_bytes(int64_t bytes) { device_.total_bytes = bytes; }
  void set_fault(std::function<absl::Status()> fault) { device_.fault = std::move(fault); }

  std::vector<KernelSpec> kernels = {{"only", 1}};  // Of every task.
  mutable std::atomic<int> packs = 0;

 private:
  mutable FakeDevice device_;
};

}  // namespace convlane::test
