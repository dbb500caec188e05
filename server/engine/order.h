// Which tasks must wait for which, from what they read and write.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend/task.h"

namespace convlane::engine {

class TaskOrder {
 public:
  // It keeps a bit for each pair of tasks: 64 MiB at this limit.
  static constexpr int kMaxTasks = 1 << 15;

  static absl::StatusOr<TaskOrder> Make(std::span<const Task> tasks, int buffer_count);

  // The tasks that `task` waits for. None of them is implied by another: an edge costs latency.
  const std::vector<int>& after(int task) const { return after_[task]; }
  // Whether `first` has always ended by the time `second` starts.
  bool Precedes(int first, int second) const;

 private:
  TaskOrder() = default;

  void AddTask(std::vector<int> conflicts);

  std::vector<std::vector<int>> after_;
  std::vector<std::vector<uint64_t>> ancestors_;  // A bit for each earlier task.
};

}  // namespace convlane::engine
