// The cudnn back end: cuDNN's graph API, and our cuda kernels for what cuDNN has nothing for.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/backend/backend.h"

namespace convlane::cudnn {

struct Options {
  // How many engines each graph offers for tuning, from the top of cuDNN's own ranking,
  int engines = 6;
  // and how many of those may be compiled at run time, which is slow.
  int compiled_engines = 2;
  // Off, a convolution is a task of its own and its bias, residual and activation follow it.
  bool fuse = true;
};

// Loads cuDNN. UNAVAILABLE, with the reason, where there is no cuDNN, no driver or no GPU.
absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(const Options& options = {});

}  // namespace convlane::cudnn
