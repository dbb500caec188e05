#include "kernels/cudnn/backend.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "kernels/backend/staging.h"
#include "kernels/backend/thread_pool.h"
#include "kernels/cuda/runtime/device.h"
#include "kernels/cudnn/tasks.h"

namespace convlane::cudnn {
namespace {

constexpr int kMostThreads = 12;  // Each needs a handle, which holds GPU memory.

class CudnnBackend final : public Backend {
 public:
  CudnnBackend(cuda::Gpu gpu, const Options& options)
      : gpu_(std::move(gpu)), fuse_(options.fuse), cache_(options) {}

  std::string_view name() const override { return "cudnn"; }
  Device& device() const override { return *gpu_.device; }
  LayoutRules layout_rules() const override { return {.half_storage = true}; }

  absl::StatusOr<Compiled> Compile(Program program) const override {
    RETURN_IF_ERROR(StageOperands(program, NeededView));
    // On several threads, for most of the time goes to cuDNN's compiler.
    std::vector<absl::StatusOr<Choices>> choices(program.steps.size());
    OnThreads(std::ssize(choices), kMostThreads,
              [&](int64_t step) { choices[step] = Choose(program.steps[step]); });

    std::vector<Task> tasks;
    for (int step = 0; step < std::ssize(choices); ++step) {
      RETURN_IF_ERROR(choices[step].status());
      ASSIGN_OR_RETURN(std::vector<Task> more,
                       TasksFor(program, step, *choices[step], gpu_.target));
      std::ranges::move(more, std::back_inserter(tasks));
    }
    return Compiled{.program = std::move(program), .tasks = std::move(tasks)};
  }

 private:
  absl::StatusOr<Choices> Choose(const Step& step) const {
    Choices choices{.lowering = Lower(step)};
    const Lowering& lowering = choices.lowering;
    if (lowering.bare) {
      ASSIGN_OR_RETURN(choices.bare, cache_.Find(*lowering.bare, /*last_resort=*/true));
    }
    if (lowering.whole && (fuse_ || choices.bare.empty())) {
      ASSIGN_OR_RETURN(choices.whole, cache_.Find(*lowering.whole, choices.bare.empty()));
    }
    return choices;
  }

  cuda::Gpu gpu_;
  bool fuse_;
  mutable EngineCache cache_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(const Options& options) {
  ASSIGN_OR_RETURN(cuda::Gpu gpu, cuda::OpenGpu());
  RETURN_IF_ERROR(Cudnn().status());
  if (const absl::Status started = ThreadHandle().status(); !started.ok()) {
    return absl::UnavailableError(started.message());
  }
  return std::make_unique<CudnnBackend>(std::move(gpu), options);
}

}  // namespace convlane::cudnn
