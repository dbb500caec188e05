// How much one list of operations may ask for.
#pragma once

#include <cstdint>

#include "server/schedule/estimate.h"

namespace convlane::operations {

inline constexpr int kMaxOperations = 256;

struct Limits {
  int64_t output_bytes = int64_t{1} << 30;
  int64_t tensor_bytes = int64_t{4} << 30;  // Each operation's result.
  double work_seconds = schedule::kDefaultWorkSeconds;
  int64_t plan_cache_bytes = int64_t{4} << 30;
};

}  // namespace convlane::operations
