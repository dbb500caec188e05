// Reduce.
#include "kernels/host/loops.h"
#include "kernels/host/totals.h"

namespace convlane::host {
namespace {

template <class T>
Totals<T> ReduceValues(const Reduce& op, const Array& x, int64_t terms) {
  using enum Reduction;
  if (op.reduction == kMax) return ReduceBy<Combiner<T, kMax>>(x, op.axes);
  if (op.reduction == kMin) return ReduceBy<Combiner<T, kMin>>(x, op.axes);
  if (op.reduction == kProduct) return ReduceBy<Combiner<T, kProduct>>(x, op.axes);
  const int64_t divisor = op.reduction == kMean ? terms : 1;
  return Sum<T>(x, op.axes, [=](auto sum) { return sum / static_cast<decltype(sum)>(divisor); });
}

}  // namespace

void Compute(const Reduce& op, Arrays inputs, Arrays outputs) {
  const Array& x = inputs[0];
  const Array& out = outputs[0];
  if (op.reduction == Reduction::kArgMax || op.reduction == Reduction::kArgMin) {
    return FindBest(x, static_cast<int>(op.axes[0]), op.reduction == Reduction::kArgMax, out);
  }
  VisitComputeType(x.view.dtype, [&]<class T>(T) {
    Totals<T> totals = ReduceValues<T>(op, x, x.view.elements() / out.view.elements());
    CopyArray(out, totals.array(), IsFloat(x.view.dtype) ? Narrowing{} : Narrowing::kWrap);
  });
}

}  // namespace convlane::host
