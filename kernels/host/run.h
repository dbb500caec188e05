// Plain loops for every primitive but Conv, Filter and Pool. They fold constants, and do the cpu
// back end's steps that oneDNN has nothing for.
#pragma once

#include <cstddef>
#include <span>

#include "kernels/ops/program.h"

namespace convlane::host {

bool CanRun(const Op& op);

// Runs `step` on any views of `buffers`. On parallel.h's leader, a large one is shared among
// threads.
void Run(const Step& step, std::span<std::byte* const> buffers);

}  // namespace convlane::host
