#pragma once

#include "kernels/backend/backend.h"

namespace convlane::engine {

// For graph::CompileOptions: the widest weights that the back end's 8-bit kernels sum exactly, or 0
// if it has no such kernels.
int IntegerWeightBits(const Backend& backend);

}  // namespace convlane::engine
