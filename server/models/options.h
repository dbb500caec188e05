// What holds for every model of a server.
#pragma once

#include <cstdint>
#include <string>

#include "server/schedule/estimate.h"

namespace convlane::engine {
class PlanCache;
}

namespace convlane::models {

struct Options {
  // For models whose settings name none.
  std::string backend = "auto";
  // Batches that a GPU's scheduler runs at once. Each needs a plan of its own.
  int gpu_lanes = 3;
  int64_t plan_cache_bytes = int64_t{8} << 30;
  // A cache on the same devices, with which the models' cache shares what memory there is.
  engine::PlanCache* other_plans = nullptr;
  // Of one request.
  int64_t max_output_bytes = int64_t{1} << 30;
  int64_t max_tensor_bytes = int64_t{2} << 30;  // Any one tensor inside the network.
  double max_work_seconds = schedule::kDefaultWorkSeconds;
};

}  // namespace convlane::models
