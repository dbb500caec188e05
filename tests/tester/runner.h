// Runs compiled tasks in poisoned, guarded memory, with each of their kernels in turn.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "kernels/backend/backend.h"
#include "tests/tester/case.h"

namespace convlane::test {

class Runner {
 public:
  // Lays out memory and packs the constants, on the host. `contents` are as Case gives them.
  static absl::StatusOr<Runner> Make(Compiled compiled, std::span<const Case::Bytes> contents);

  // Round i runs each task's kernel i, or its last.
  int rounds() const;
  // Starts from fresh poison, and fails if anything changed but the outputs and temporaries.
  absl::Status Run(int round, Device& device);

  // As the last run left it, in host memory.
  const std::byte* buffer(int index) const { return after_.data() + starts_[index]; }
  const Compiled& compiled() const { return compiled_; }
  std::string DescribeTasks(int round) const;

 private:
  static constexpr int64_t kUnused = -1;

  explicit Runner(Compiled compiled) : compiled_(std::move(compiled)) {}

  int64_t Reserve(int64_t bytes);
  absl::Status Pack(const Packing& packing);
  absl::Status CheckForStrayWrites() const;

  Compiled compiled_;
  // Images of one allocation that holds every buffer and packing, with guards between them.
  Case::Bytes before_;
  Case::Bytes after_;
  std::vector<int64_t> starts_;                      // By buffer index.
  std::vector<std::vector<int64_t>> packed_starts_;  // By task.
  Memory memory_;
  std::unique_ptr<Queue> queue_;
};

}  // namespace convlane::test
