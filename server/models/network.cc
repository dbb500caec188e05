#include "server/models/network.h"

#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace convlane::models {
namespace {

absl::Status CheckLimits(const Program& program, const Backend& backend, SizeKind kind,
                         const Options& options) {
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

absl::StatusOr<Staging*> Runtime::StagingFor(Device& device, Queue& queue) {
  const std::pair key(&device, &queue);
  const std::scoped_lock lock(mutex_);
  if (const auto found = staging_.find(key); found != staging_.end()) return &found->second;
  ASSIGN_OR_RETURN(schedule::Transfer transfer, schedule::Transfer::Make(device, queue));
  return &staging_.try_emplace(key, device, std::move(transfer)).first->second;
}

absl::StatusOr<std::unique_ptr<engine::Plan>> Network::BuildPlan(const graph::Graph& graph,
                                                                 const Backend& backend,
                                                                 SizeKind kind, bool tune) const {
  ASSIGN_OR_RETURN(Program program,
                   graph::Compile(graph, backend.layout_rules(), {.precision = precision_}));
  RETURN_IF_ERROR(CheckLimits(program, backend, kind, runtime_->options()));
  engine::PlanOptions options{.tuner = tune ? &runtime_->tuner() : nullptr};
  {
    const std::scoped_lock lock(mutex_);
    options.weights = &weights_[&backend.device()];
  }
  return engine::Plan::Build(std::move(program), backend, options);
}

}  // namespace convlane::models
