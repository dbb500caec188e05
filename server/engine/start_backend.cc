#include "server/engine/start_backend.h"

#include "kernels/cpu/backend.h"
#include "kernels/cudnn/backend.h"

namespace convlane::engine {

absl::StatusOr<std::unique_ptr<Backend>> StartBackend(
    std::string_view name, [[maybe_unused]] const cuda::Options& options) {
  if (name == "cpu") return cpu::MakeBackend();
#ifdef CONVLANE_CUDA
  if (name == "cuda") return cuda::MakeBackend(options);
  return cudnn::MakeBackend();
#else
  return absl::UnavailableError("this build has no CUDA");
#endif
}

}  // namespace convlane::engine
