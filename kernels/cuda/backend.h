// The cuda back end: our own kernels.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend/backend.h"
#include "kernels/cuda/target.h"

namespace convlane::cuda {

struct Options {
  ConvPath conv_path = ConvPath::kWgmma;
  // Chooses kernels as for an older GPU, within its shared memory: 75, 80, 86 or 89.
  std::optional<int> capability;
  int conv_choices = Target().conv_choices;
};

// `target`, held to what the options allow.
Target WithOptions(Target target, const Options& options);

// UNAVAILABLE, with the reason, where there is no driver or no GPU.
absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(const Options& options = {});

// Compiling needs no GPU; running the tasks needs one that fits `target`.
absl::StatusOr<Compiled> Compile(Program program, const Target& target);

// The tasks for one step, in order, for a back end that has no kernel of its own for it. Their
// temporaries are added to the program's buffers; its steps stay as they are.
absl::StatusOr<std::vector<Task>> CompileStep(Program& program, int step, const Target& target);

}  // namespace convlane::cuda
