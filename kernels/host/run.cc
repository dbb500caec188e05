#include "kernels/host/run.h"

#include <variant>
#include <vector>

#include "absl/log/check.h"
#include "kernels/host/loops.h"

namespace convlane::host {
namespace {

std::vector<Array> Bind(const std::vector<Operand>& operands, std::span<std::byte* const> buffers) {
  std::vector<Array> arrays;
  arrays.reserve(operands.size());
  for (const Operand& operand : operands) arrays.push_back({buffers[operand.buffer], operand.view});
  return arrays;
}

}  // namespace

bool CanRun(const Op& op) {
  return std::visit([]<class T>(const T&) { return HasLoop<T>; }, op);
}

void Run(const Step& step, std::span<std::byte* const> buffers) {
  CHECK(CanRun(step.op()));
  std::visit(
      [&]<class T>(const T& op) {
        if constexpr (HasLoop<T>) {
          Compute(op, Bind(step.inputs(), buffers), Bind(step.outputs(), buffers));
        }
      },
      step.op());
}

}  // namespace convlane::host
