// What the plans of one model have in common, and what those of all models have.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "absl/status/statusor.h"
#include "server/engine/backends.h"
#include "server/engine/plan.h"
#include "server/engine/plan_cache.h"
#include "server/graph/compile.h"
#include "server/models/options.h"
#include "server/models/staging.h"
#include "server/models/work_limit.h"
#include "server/onnx/model.h"

namespace convlane::models {

// Thread-safe.
class Runtime {
 public:
  Runtime(engine::Backends& backends, const Options& options)
      : backends_(backends),
        options_(options),
        plans_(options.plan_cache_bytes, options.other_plans) {}

  engine::Backends& backends() const { return backends_; }
  const Options& options() const { return options_; }
  engine::PlanCache& plans() { return plans_; }
  engine::Tuner& tuner() { return tuner_; }
  // For the one thread that uses `queue`.
  absl::StatusOr<Staging*> StagingFor(Device& device, Queue& queue);

 private:
  engine::Backends& backends_;
  const Options options_;
  engine::PlanCache plans_;
  engine::Tuner tuner_;

  std::mutex mutex_;
  std::map<std::pair<Device*, Queue*>, Staging> staging_;
};

// Thread-safe.
class Network {
 public:
  Network(std::shared_ptr<Runtime> runtime, onnx::Model model, graph::Precision precision)
      : runtime_(std::move(runtime)), model_(std::move(model)), precision_(precision) {}

  Runtime& runtime() const { return *runtime_; }
  const onnx::Model& model() const { return model_; }
  graph::Precision precision() const { return precision_; }

  // A plan that shares this model's weights. Refuses one that is over the options' limits.
  absl::StatusOr<std::unique_ptr<engine::Plan>> BuildPlan(const graph::Graph& graph,
                                                          const Backend& backend, SizeKind kind,
                                                          bool tune) const;

 private:
  std::shared_ptr<Runtime> runtime_;
  onnx::Model model_;
  graph::Precision precision_;

  mutable std::mutex mutex_;
  mutable std::map<const Device*, engine::WeightStore> weights_;
};

}  // namespace convlane::models
