#include "kernels/cudnn/backend.h"

namespace convlane::cudnn {

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend() {
  return absl::UnavailableError("this build has no cuDNN module");
}

}  // namespace convlane::cudnn
