#include "server/graph/spatial.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace convlane::graph {

absl::StatusOr<Value> Focus(Graph& graph, Value x) {
  const Dims& shape = graph.type(x).shape();
  if (shape.size() != 4) {
    return absl::InvalidArgumentError(
        absl::StrCat("the shape of the input is ", ToString(shape), "; it must have 4 axes"));
  }
  if (shape[2] % 2 != 0 || shape[3] % 2 != 0) {
    return absl::InvalidArgumentError(absl::StrCat("the height and width are ", shape[2], " and ",
                                                   shape[3], "; both must be even"));
  }
  const int64_t rows = shape[2] / 2;
  const int64_t columns = shape[3] / 2;
  ASSIGN_OR_RETURN(x, graph.Reshaped(x, {shape[0], shape[1], rows, 2, columns, 2}));
  ASSIGN_OR_RETURN(x, graph.Transposed(x, {0, 5, 3, 1, 2, 4}));  // [N, dx, dy, C, rows, columns]
  return graph.Reshaped(x, {shape[0], 4 * shape[1], rows, columns});
}

absl::StatusOr<Value> UpsampleNearest(Graph& graph, Value x, const Dims& factors) {
  const Dims& shape = graph.type(x).shape();
  if (factors.size() != shape.size()) {
    return absl::InvalidArgumentError(absl::StrCat("the factors are ", ToString(factors),
                                                   "; the input ", ToString(shape), " needs ",
                                                   shape.size()));
  }
  Dims spread;    // With an axis of size 1 after each axis that grows,
  Dims repeated;  // and with the factor there.
  Dims result;
  Dims left(shape.size(), 1);  // The factors that found no room within kMaxRank.
  const int64_t long_axes = std::ssize(shape) - std::ranges::count(shape, 1);
  int64_t room = kMaxRank - long_axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    int64_t factor = factors[axis];
    if (factor < 1 || factor > kMaxElements) {
      return absl::InvalidArgumentError(absl::StrCat("the factors are ", ToString(factors),
                                                     "; each must be from 1 to ", kMaxElements));
    }
    if (factor > 1 && room == 0 && long_axes < kMaxRank) std::swap(factor, left[axis]);
    if (shape[axis] != 1) {
      spread.push_back(shape[axis]);
      repeated.push_back(shape[axis]);
    }
    if (factor > 1) {
      spread.push_back(1);
      repeated.push_back(factor);
      --room;
    }
    result.push_back(shape[axis] * factor);
  }
  if (const absl::Status fits = TensorType::Make(DType::kBool, result).status(); !fits.ok()) {
    return absl::InvalidArgumentError(absl::StrCat("the result is too large: ", fits.message()));
  }
  ASSIGN_OR_RETURN(x, graph.Reshaped(x, spread));
  ASSIGN_OR_RETURN(x, graph.BroadcastTo(x, repeated));
  ASSIGN_OR_RETURN(x, graph.Reshaped(x, result));
  if (left == Dims(shape.size(), 1)) return x;
  return UpsampleNearest(graph, x, left);
}

}  // namespace convlane::graph
