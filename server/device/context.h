// What the jobs of operations and of models share: the back ends, the limits and the plans.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "server/device/estimate.h"
#include "server/engine/backends.h"
#include "server/engine/plan_cache.h"
#include "server/engine/tuner.h"

namespace convlane::device {

// Thread-safe. It outlives every job and model.
class Context {
 public:
  struct Options {
    std::string backend = "auto";  // For requests and models that name none.
    int gpu_lanes = 3;             // Each needs a plan of its own.
    int64_t plan_cache_bytes = int64_t{4} << 30;
    // Of one request.
    int64_t max_output_bytes = int64_t{1} << 30;
    int64_t max_tensor_bytes = int64_t{4} << 30;  // Any one tensor inside its program.
    double max_work_seconds = kDefaultWorkSeconds;
  };

  Context(engine::Backends& backends, Options options)
      : backends_(backends), options_(std::move(options)), plans_(options_.plan_cache_bytes) {}

  engine::Backends& backends() const { return backends_; }
  const Options& options() const { return options_; }
  engine::PlanCache& plans() { return plans_; }
  engine::Tuner& tuner() { return tuner_; }
  // On the host, one batch has all the cores.
  int ComputeLanesOf(const Device& device) const {
    return device.is_host() ? 1 : options_.gpu_lanes;
  }

 private:
  engine::Backends& backends_;
  const Options options_;
  engine::PlanCache plans_;
  engine::Tuner tuner_;
};

}  // namespace convlane::device
