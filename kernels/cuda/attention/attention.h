// Attention's part in compiling a program. tasks.h declares its OfferKernels.
#pragma once

#include <optional>

#include "kernels/ops/program.h"

namespace convlane::cuda {

// For StageOperands: the kernels take one type, in rows that start on 16 bytes.
std::optional<View> RestageAttention(const Step& step, bool is_output, int index);

}  // namespace convlane::cuda
