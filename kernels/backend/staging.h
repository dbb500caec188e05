// Moves a step's operands through temporaries, for kernels that take only some views.
#pragma once

#include <functional>
#include <optional>

#include "absl/status/status.h"
#include "kernels/ops/program.h"

namespace convlane {

// The view that a kernel needs in place of an operand's, or nothing if it can take the operand.
// `index` counts inputs, or outputs if `is_output`. It is not asked about weights.
using Restage = std::function<std::optional<View>(const Step& step, bool is_output, int index)>;

// Surrounds each step with the Copy steps that `restage` asks for. Equal copies are made once.
absl::Status StageOperands(Program& program, const Restage& restage);

}  // namespace convlane
