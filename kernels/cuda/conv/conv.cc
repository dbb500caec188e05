#include "kernels/cuda/conv/conv.h"

namespace convlane::cuda {

absl::StatusOr<std::vector<Task>> CompileConvs(Program&, const Target&) {
  return std::vector<Task>();
}

}  // namespace convlane::cuda
