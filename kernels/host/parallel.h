// Spreads a loop over OpenMP's threads, which oneDNN uses too.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"

namespace convlane::host {

// Calls `work(begin, end)` on ranges that cover [0, count), at most one for each thread. `cost` is
// about how many elements the whole loop touches: a cheap loop stays on the calling thread.
void ParallelFor(int64_t count, int64_t cost, absl::FunctionRef<void(int64_t, int64_t)> work);

}  // namespace convlane::host
