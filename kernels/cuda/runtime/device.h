// The GPU: the first one that CUDA_VISIBLE_DEVICES leaves.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/backend/device.h"
#include "kernels/cuda/target.h"

namespace convlane::cuda {

struct Gpu {
  std::shared_ptr<Device> device;  // The same for all who have the GPU open.
  Target target;
};

// UNAVAILABLE, with the reason, where there is no driver, no GPU or no code for the GPU.
absl::StatusOr<Gpu> OpenGpu();

// What to tell the user of a GPU of `capability` that runs code for `target`: nothing if that is
// its own.
std::string OlderCodeWarning(std::string_view gpu_name, int capability, const Target& target);

// `target` as it would be for code of at most `capability`, within such a GPU's shared memory.
Target LimitedTo(Target target, int capability);

}  // namespace convlane::cuda
