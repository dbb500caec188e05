#include "kernels/backend/staging.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"

namespace convlane {

absl::Status StageOperands(Program& program, const Restage& restage) {
  std::vector<std::pair<Operand, Operand>> staged_inputs;
  const auto add = [&](const Op& op, std::vector<Operand> inputs, std::vector<Operand> outputs,
                       const std::string& name) -> absl::Status {
    ASSIGN_OR_RETURN(Step step, Step::Make(op, std::move(inputs), std::move(outputs), name));
    program.steps.push_back(std::move(step));
    return absl::OkStatus();
  };

  for (const Step& step : std::exchange(program.steps, {})) {
    std::vector<Operand> inputs = step.inputs();
    for (int i = 0; i < std::ssize(inputs); ++i) {
      if (IsWeights(step.op(), i)) continue;
      const std::optional<View> view = restage(step, false, i);
      if (!view) continue;
      const auto earlier = std::ranges::find_if(staged_inputs, [&](const auto& copy) {
        return copy.first == step.input(i) && copy.second.view == *view;
      });
      if (earlier != staged_inputs.end()) {
        inputs[i] = earlier->second;
        continue;
      }
      inputs[i] = program.AddBuffer(Buffer::Role::kTemporary, *view);
      staged_inputs.emplace_back(step.input(i), inputs[i]);
      RETURN_IF_ERROR(add(Copy{}, {step.input(i)}, {inputs[i]}, step.name()));
    }

    std::vector<Operand> outputs = step.outputs();
    for (int i = 0; i < std::ssize(outputs); ++i) {
      if (const std::optional<View> view = restage(step, true, i)) {
        outputs[i] = program.AddBuffer(Buffer::Role::kTemporary, *view);
      }
    }
    RETURN_IF_ERROR(add(step.op(), inputs, outputs, step.name()));
    for (int i = 0; i < std::ssize(outputs); ++i) {
      if (outputs[i] == step.output(i)) continue;
      RETURN_IF_ERROR(add(Copy{}, {outputs[i]}, {step.output(i)}, step.name()));
    }
  }
  return absl::OkStatus();
}

}  // namespace convlane
