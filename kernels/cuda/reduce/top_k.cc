#include "kernels/cuda/reduce/top_k.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "kernels/cuda/common/tasks.h"
#include "kernels/cuda/common/views.h"

namespace convlane::cuda {
namespace {

constexpr int kWarp = 32;

constexpr int64_t kMostCapacity = 2048;
// Sorting this many keys costs less than the pass of selection that it saves.
constexpr int64_t kLeastCapacity = 64;

int64_t PowerOfTwoFrom(int64_t value) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(value)));
}

// Few rows are cut into stretches for the idle multiprocessors, as many as one launch can merge.
int64_t SortedSpan(int64_t rows, int64_t size, int64_t k, const Target& target) {
  constexpr int64_t kLeastSpan = 512;
  constexpr int64_t kMostSpan = 32'768;
  if (size <= kMostCapacity) return size;
  const int64_t lists =
      std::clamp<int64_t>(target.multiprocessors / rows, 1, TopKParams::kMostMerged);
  return std::clamp(CeilDiv(size, lists), kLeastSpan,
                    k > kMostCapacity ? kMostCapacity : kMostSpan);
}

TopKParams CommonParams(const TopK& op, const Step& step) {
  std::vector<View> views = {step.input().view, step.output(0).view, step.output(1).view};
  TopKParams params{.size = static_cast<int>(views[0].shape[op.axis]), .largest = op.largest};
  for (size_t i = 0; i < views.size(); ++i) {
    params.strides[i] = static_cast<int>(views[i].strides[op.axis]);
    views[i].shape[op.axis] = 1;
  }
  params.rows = MakeWalk<3>(Coalesce(std::move(views)));
  return params;
}

}  // namespace

void OfferKernels(const TopK& op, TaskBuilder& task) {
  const Step& step = task.step();
  const DType dtype = step.input().view.dtype;
  const int key_bytes = TopKParams::KeyBytes(dtype);
  TopKParams params = CommonParams(op, step);
  const int64_t rows = params.rows.count;
  std::optional<Operand> from;
  const auto launch = [&](const char* name, void (*kernel)(TopKParams), const Grid& grid,
                          int64_t span) {
    params.to = {.count = Divisor(CeilDiv(int64_t{params.size}, span)),
                 .length = static_cast<int>(std::min(op.k, span)),
                 .span = static_cast<int>(std::min<int64_t>(span, params.size))};
    std::optional<Operand> to;
    if (const int64_t lists = params.to.count.value(); lists > 1) {
      to = task.AddWorkspace(DType::kInt64,
                             rows * lists * params.to.length * key_bytes / SizeOf(DType::kInt64));
    }
    Kernel launching = task.Launching(
        name, kernel, grid, params, [step, from, to](TopKParams& bound, const Bindings& bindings) {
          BindXY(step.input(), step.output())(bound, bindings);
          bound.indices = ArrayOf(step.output(1), bindings);
          if (from) bound.from.keys = bindings.Address(*from);
          if (to) bound.to.keys = bindings.Address(*to);
        });
    from = to;
    params.from = params.to;
    return launching;
  };

  const int64_t span = SortedSpan(rows, params.size, op.k, task.target());
  const int64_t capacity =
      std::max<int64_t>(PowerOfTwoFrom(std::min(std::max(op.k, kLeastCapacity), span)), kWarp);
  const int64_t threads =
      std::min<int64_t>(std::max(PowerOfTwoFrom(span) / 4, capacity), TopKParams::kMaxThreads);
  params.capacity = static_cast<int>(capacity);
  Kernel kernel = launch("sort", SortKernel(dtype),
                         {.blocks = dim3(rows * CeilDiv(int64_t{params.size}, span)),
                          .threads = dim3(threads),
                          .shared_bytes = params.capacity * key_bytes},
                         span);
  while (from) {
    const int lists = params.from.count.value();
    params.blocks_per_list = Divisor(CeilDiv(params.from.length, TopKParams::kKeysPerMergingBlock));
    const Grid grid{.blocks = dim3(rows * lists * params.blocks_per_list.value()),
                    .threads = dim3(TopKParams::kKeysPerMergingBlock,
                                    std::min(lists, TopKParams::kMostMerged))};
    kernel = Then(std::move(kernel), launch("merge", MergeKernel(dtype), grid,
                                            int64_t{params.from.span} * TopKParams::kMostMerged));
  }
  task.Offer(std::move(kernel));
}

}  // namespace convlane::cuda
