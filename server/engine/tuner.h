// Chooses among a task's kernels by timing them.
#pragma once

#include <mutex>
#include <string>
#include <unordered_map>

#include "absl/status/statusor.h"
#include "kernels/backend/device.h"
#include "kernels/backend/task.h"

namespace convlane::engine {

// Thread-safe; it times one task at a time. It remembers its choices by shape, so one tuner should
// serve all the plans of a process.
class Tuner {
 public:
  // The index of the fastest of the task's kernels that runs. Overwrites what the task writes.
  absl::StatusOr<int> Choose(const Program& program, const Task& task, const Bindings& bindings,
                             Queue& queue);

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, int> choices_;
};

// The device's time for one run of `kernel`, from a recorded chain of `repeats` runs.
absl::StatusOr<double> TimeKernel(const Kernel& kernel, const Bindings& bindings, int repeats,
                                  Queue& queue);

}  // namespace convlane::engine
