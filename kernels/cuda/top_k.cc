#include "kernels/cuda/top_k.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "kernels/cuda/tasks.h"
#include "kernels/cuda/views.h"

namespace convlane::cuda {
namespace {

constexpr int64_t kMostSharedBytes = 32 * 1024;
// Sorting this many keys costs less than the pass of selection that it saves.
constexpr unsigned kLeastCapacity = 64;

}  // namespace

void OfferKernels(const TopK& op, TaskBuilder& task) {
  const Step& step = task.step();
  const View& x = step.input().view;
  std::vector<View> views = {x, step.output(0).view, step.output(1).view};
  const auto size = static_cast<unsigned>(x.shape[op.axis]);
  TopKParams params{
      .size = static_cast<int>(size),
      .k = static_cast<int>(op.k),
      .capacity = std::bit_ceil(std::min(std::max<unsigned>(op.k, kLeastCapacity), size)),
      .largest = op.largest};
  for (size_t i = 0; i < views.size(); ++i) {
    params.strides[i] = static_cast<int>(views[i].strides[op.axis]);
    views[i].shape[op.axis] = 1;
  }
  params.rows = MakeWalk<3>(Coalesce(std::move(views)));

  const int64_t key_bytes = int64_t{params.capacity} * TopKParams::KeyBytes(x.dtype);
  std::optional<Operand> workspace;
  if (key_bytes > kMostSharedBytes) {
    workspace =
        task.AddWorkspace(DType::kInt64, params.rows.count * key_bytes / SizeOf(DType::kInt64));
  }
  const unsigned threads =
      std::clamp<unsigned>(std::bit_ceil(size) / 2, 32, TopKParams::kMaxThreads);
  task.Offer(task.Launching("top k", TopKKernel(x.dtype),
                            {.blocks = dim3(params.rows.count),
                             .threads = dim3(threads),
                             .shared_bytes = workspace ? 0 : static_cast<int>(key_bytes)},
                            params, [step, workspace](TopKParams& bound, const Bindings& bindings) {
                              BindXY(step.input(), step.output())(bound, bindings);
                              bound.indices = ArrayOf(step.output(1), bindings);
                              if (workspace) bound.workspace = bindings.Address(*workspace);
                            }));
}

}  // namespace convlane::cuda
