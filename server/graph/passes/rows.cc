#include "server/graph/passes/rows.h"

#include <algorithm>
#include <numeric>

#include "server/graph/strides.h"

namespace convlane::graph {

Maybe ProductOfRows(Rewriter& rewriter, Maybe x, Maybe weights, Maybe bias, DType result) {
  if (!x || !weights) return std::nullopt;
  Dims shape = rewriter.shape(*x);
  const int64_t channels = shape.back();
  const int64_t filters = rewriter.shape(*weights)[0];
  Dims rows = shape;  // [N, spatial..., C]
  if (rows.size() != 3 && rows.size() != 4) rows = {Product(rows) / channels, 1, 1, channels};
  Dims order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  Conv conv;
  Dims weights_shape = {filters, channels};
  for (size_t axis = 1; axis + 1 < rows.size(); ++axis) {
    conv.windows.push_back(*Window::Make({.in = rows[axis]}));
    weights_shape.push_back(1);
  }
  const Maybe product = rewriter.Apply(
      conv,
      {rewriter.Transposed(rewriter.Reshaped(x, rows), order),
       rewriter.Reshaped(weights, weights_shape), rewriter.BroadcastTo(bias, {filters})},
      result);
  shape.back() = filters;
  return rewriter.Reshaped(rewriter.Transposed(product, InverseOrder(order)), shape);
}

}  // namespace convlane::graph
