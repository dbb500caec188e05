// The cudnn back end: cuDNN's graph API, and our cuda kernels for what cuDNN has nothing for.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/backend/backend.h"

namespace convlane::cudnn {

// Loads cuDNN. UNAVAILABLE, with the reason, where there is no cuDNN, no driver or no GPU.
absl::StatusOr<std::unique_ptr<Backend>> MakeBackend();

}  // namespace convlane::cudnn
