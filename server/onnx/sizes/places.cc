#include "server/onnx/sizes/places.h"

#include <vector>

#include "absl/status/status_macros.h"

namespace convlane::onnx {

Result BestIndices(Builder& builder, const Result& values, int64_t k) {
  ASSIGN_OR_RETURN(const Value x, values);
  ASSIGN_OR_RETURN(const std::vector<Value> best,
                   builder.graph().ApplyAll(TopK{.axis = builder.rank(x) - 1, .k = k}, {x}));
  return best[1];
}

absl::StatusOr<Places> Places::Of(Builder& builder, const Result& flags) {
  RETURN_IF_ERROR(flags.status());
  const int64_t size = builder.elements(*flags);
  const Result ones = builder.Convert(builder.Reshape(flags, {size}), DType::kInt32);
  const Result sum = builder.Reduce(ones, Reduction::kSum, {0});
  Places places;
  ASSIGN_OR_RETURN(places.indices, BestIndices(builder, ones, size));
  ASSIGN_OR_RETURN(places.count, builder.Reshape(builder.Convert(sum, DType::kInt64), {}));
  return places;
}

}  // namespace convlane::onnx
