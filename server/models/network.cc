#include "server/models/network.h"

#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/engine/integer_kernels.h"

namespace convlane::models {
namespace {

absl::Status CheckLimits(const Program& program, const Backend& backend, SizeKind kind,
                         const device::Context::Options& options) {
  const auto check = [](std::string_view what, int64_t bytes, std::string_view flag,
                        int64_t limit) {
    if (bytes <= limit) return absl::OkStatus();
    return absl::ResourceExhaustedError(absl::StrCat(
        "at this size the model needs ", bytes, " bytes for ", what, "; ", flag, " is ", limit));
  };
  int64_t output_bytes = 0;
  for (const Buffer& buffer : program.buffers) {
    RETURN_IF_ERROR(check("one tensor", buffer.bytes, "--max-tensor", options.max_tensor_bytes));
    if (buffer.role == Buffer::Role::kOutput) output_bytes += buffer.bytes;
  }
  RETURN_IF_ERROR(check("its output", output_bytes, "--max-output", options.max_output_bytes));
  return CheckWork(program, backend, kind, options.max_work_seconds);
}

}  // namespace

Network::BuildPlan Network::PlanBuilder(MakeGraph make_graph, const Backend& backend, SizeKind kind,
                                        bool tune) const {
  return [self = shared_from_this(), make_graph = std::move(make_graph), &backend, kind,
          tune](int items) -> absl::StatusOr<std::unique_ptr<engine::Plan>> {
    ASSIGN_OR_RETURN(const graph::Graph graph, make_graph(items));
    return self->Build(graph, backend, items == 1 ? kind : SizeKind::kOther, tune);
  };
}

absl::StatusOr<std::unique_ptr<engine::Plan>> Network::Build(const graph::Graph& graph,
                                                             const Backend& backend, SizeKind kind,
                                                             bool tune) const {
  ASSIGN_OR_RETURN(Program program,
                   graph::Compile(graph, backend.layout_rules(),
                                  {.precision = precision_,
                                   .integer_weight_bits = engine::IntegerWeightBits(backend),
                                   .quantization = &quantization_}));
  RETURN_IF_ERROR(CheckLimits(program, backend, kind, context_.options()));
  engine::PlanOptions options{.tuner = tune ? &context_.tuner() : nullptr};
  {
    const std::scoped_lock lock(mutex_);
    options.weights = &weights_[&backend.device()];
  }
  return engine::Plan::Build(std::move(program), backend, options);
}

}  // namespace convlane::models
