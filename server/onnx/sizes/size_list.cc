#include "server/onnx/sizes/size_list.h"

#include "server/onnx/source.h"

namespace convlane::onnx {

absl::Status NoRule(std::string_view what) {
  return Unsupported(what,
                     " is not supported on an axis whose size depends on values, as after NonZero "
                     "or NonMaxSuppression; export the model without its filtering or its NMS");
}

absl::StatusOr<SizeList> SizeList::Of(const Builder& builder, const Operand& x) {
  const Tensor* empty = builder.constant(x.extremes ? x.extremes->when_empty : x.value);
  const Tensor* full = builder.constant(x.extremes ? x.extremes->when_full : x.value);
  if (full == nullptr || full->type().rank() != 1 || full->dtype() != DType::kInt64) {
    return NoRule("a list that does not follow from shapes");
  }
  SizeList list{.when_empty = empty->ToInts(), .when_full = full->ToInts()};
  for (int64_t i = 0; i < std::ssize(list.when_full); ++i) {
    if (list.when_empty[i] == list.when_full[i]) continue;
    if (list.varying) return NoRule("a list with two such sizes");
    list.varying = i;
  }
  return list;
}

}  // namespace convlane::onnx
