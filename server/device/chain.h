// Joins one job's stages to what comes after them.
#pragma once

#include <utility>

#include "absl/status/statusor.h"
#include "server/device/job.h"

namespace convlane::device {

// `first` and the stages that it names, and then `after` where they would have finished.
inline absl::StatusOr<Stage> Chain(absl::StatusOr<Stage> first, NextStage after) {
  if (!first.ok()) return first;
  if (first->is_finished()) return after();
  first->next = [next = std::move(first->next), after = std::move(after)]() mutable {
    return Chain(next(), std::move(after));
  };
  return first;
}

}  // namespace convlane::device
