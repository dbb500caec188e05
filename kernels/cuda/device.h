// The GPU: the first one that CUDA_VISIBLE_DEVICES leaves.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/backend/device.h"
#include "kernels/cuda/target.h"

namespace convlane::cuda {

struct Gpu {
  std::unique_ptr<Device> device;
  Target target;
};

// UNAVAILABLE, with the reason, where there is no driver, no GPU or no code for the GPU.
absl::StatusOr<Gpu> OpenGpu();

// `target` as it would be for code of at most `capability`, within such a GPU's shared memory.
Target LimitedTo(Target target, int capability);

}  // namespace convlane::cuda
