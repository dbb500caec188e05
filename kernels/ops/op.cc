#include "kernels/ops/op.h"

#include "kernels/ops/errors.h"
#include "kernels/ops/key.h"
#include "kernels/ops/rules.h"

namespace convlane {

absl::StatusOr<std::vector<TensorType>> ResultTypes(const Op& op,
                                                    std::span<const TensorType> inputs,
                                                    std::optional<DType> result) {
  for (const TensorType& input : inputs) {
    if (input.elements() > 0) continue;
    return Invalid("the shape of an input is ", ToString(input.shape()),
                   "; every size must be at least 1");
  }
  return std::visit([&](const auto& each) { return RulesOf(each).check(each, inputs, result); },
                    op);
}

Traits TraitsOf(const Op& op) {
  return std::visit([](const auto& each) { return RulesOf(each).traits(each); }, op);
}

Op OnNewFirstAxis(Op op) {
  std::visit([](auto& each) { RulesOf(each).shift_axes(each); }, op);
  return op;
}

bool IsWeights(const Op& op, int index) {
  const Traits traits = TraitsOf(op);
  return index < std::ssize(traits.inputs) && traits.inputs[index].role == InputRole::kWeights;
}

int64_t OperationCount(const Op& op, std::span<const TensorType> inputs) {
  return std::visit([&](const auto& each) { return RulesOf(each).operations(each, inputs); }, op);
}

std::string ToString(const Op& op) {
  return std::visit([](const auto& each) { return RulesOf(each).describe(each); }, op);
}

void AppendKey(const Op& op, std::string& key) {
  AppendToKey(key, op.index());
  std::visit([&](const auto& each) { RulesOf(each).append_key(each, key); }, op);
}

}  // namespace convlane
