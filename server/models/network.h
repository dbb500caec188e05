// What the plans of one model have in common.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "absl/status/statusor.h"
#include "server/device/context.h"
#include "server/engine/plan.h"
#include "server/graph/compile.h"
#include "server/models/work_limit.h"
#include "server/onnx/model.h"

namespace convlane::models {

// Thread-safe, and owned by a shared_ptr.
class Network : public std::enable_shared_from_this<Network> {
 public:
  using MakeGraph = std::function<absl::StatusOr<graph::Graph>(int items)>;
  using BuildPlan = std::function<absl::StatusOr<std::unique_ptr<engine::Plan>>(int items)>;

  Network(device::Context& context, onnx::Model model, graph::Precision precision,
          graph::Quantization quantization = {})
      : context_(context),
        model_(std::move(model)),
        precision_(precision),
        quantization_(std::move(quantization)) {}

  device::Context& context() const { return context_; }
  const onnx::Model& model() const { return model_; }
  graph::Precision precision() const { return precision_; }
  bool is_calibrated() const { return !quantization_.inputs.empty(); }

  // Builds plans that share this model's weights, and refuses those that are over the limits.
  // `kind` is that of one item.
  BuildPlan PlanBuilder(MakeGraph make_graph, const Backend& backend, SizeKind kind,
                        bool tune) const;

 private:
  absl::StatusOr<std::unique_ptr<engine::Plan>> Build(const graph::Graph& graph,
                                                      const Backend& backend, SizeKind kind,
                                                      bool tune) const;

  device::Context& context_;
  onnx::Model model_;
  graph::Precision precision_;
  graph::Quantization quantization_;

  mutable std::mutex mutex_;
  mutable std::map<const Device*, engine::WeightStore> weights_;
};

}  // namespace convlane::models
