// A cautious guess at a program's time, by which too much work is refused.
#pragma once

#include "kernels/backend/device.h"
#include "kernels/ops/program.h"

namespace convlane::operations {

double EstimateSeconds(const Program& program, const Device& device);

}  // namespace convlane::operations
