// Joins one job's stages to what comes after them.
#pragma once

#include <utility>

#include "absl/status/statusor.h"
#include "server/device/job.h"

namespace convlane::device {

using AfterStages = absl::AnyInvocable<absl::StatusOr<Stage>(const absl::Status& outcome)>;

// `first` and the stages that it names, and then `after` where they would have ended. A batch that
// fails on the device still ends the whole job.
inline absl::StatusOr<Stage> Chain(absl::StatusOr<Stage> first, AfterStages after) {
  if (!first.ok() || first->is_finished()) return after(first.status());
  first->next = [next = std::move(first->next), after = std::move(after)]() mutable {
    return Chain(next(), std::move(after));
  };
  return first;
}

}  // namespace convlane::device
