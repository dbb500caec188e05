#include "server/operations/job.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "kernels/ops/key.h"
#include "server/device/estimate.h"
#include "server/engine/arena.h"
#include "server/graph/compile.h"
#include "server/operations/fields.h"
#include "server/operations/translate.h"

namespace convlane::operations {
namespace {

using device::Stage;

absl::Status CheckLimits(const Program& program, const TensorType& output, const Backend& backend,
                         const device::Context::Options& limits) {
  if (output.bytes() > limits.max_output_bytes) {
    return absl::ResourceExhaustedError(absl::StrCat("the output, ", ToString(output), ", has ",
                                                     output.bytes(), " bytes; --max-output is ",
                                                     limits.max_output_bytes));
  }
  return device::CheckWork(program, backend, limits.max_work_seconds);
}

// What a plan would take of the host's memory, where running out kills the process. On a GPU it
// fails only that request.
absl::StatusOr<int64_t> HostBytesOfPlan(const Program& program, const Backend& backend) {
  if (!backend.device().is_host()) return 0;
  ASSIGN_OR_RETURN(const Compiled compiled, backend.Compile(program));
  const std::vector<Buffer>& buffers = compiled.program.buffers;
  ASSIGN_OR_RETURN(const engine::TaskOrder order,
                   engine::TaskOrder::Make(compiled.tasks, static_cast<int>(buffers.size())));
  int64_t bytes = engine::LayOutArena(buffers, compiled.tasks, order).bytes;
  for (const Task& task : compiled.tasks) {
    for (const Packing& packing : task.packings) bytes += packing.bytes;
  }
  return bytes;
}

}  // namespace

// Immutable. Each of its requests runs alone.
class CompiledList : public device::Runner {
 public:
  CompiledList(engine::PlanCache& plans, const Backend& backend, Program program, TensorType output,
               std::string label)
      : plans_(plans),
        backend_(backend),
        program_(std::move(program)),
        output_(std::move(output)),
        label_(std::move(label)) {}

  const TensorType& output() const { return output_; }
  const std::string& label() const { return label_; }

  absl::Status Run(std::span<device::BatchEntry* const> batch, device::Lane& lane) override {
    ASSIGN_OR_RETURN(const engine::PlanLease plan, plans_.Acquire(program_, backend_));
    auto* entry = static_cast<device::PlanEntry*>(batch.front());
    return device::RunPlan(*plan, {&entry, 1}, /*has_batch_axis=*/false, lane);
  }

 private:
  engine::PlanCache& plans_;
  const Backend& backend_;
  const Program program_;
  const TensorType output_;
  const std::string label_;
};

Job::Job(device::Context& context, ProgramCache& programs, Request request, const Backend& backend,
         Reserve reserve)
    : context_(context),
      programs_(programs),
      request_(std::move(request)),
      backend_(backend),
      reserve_(std::move(reserve)) {
  const v1::RunRequest& header = request_.header;
  const v1::Tensor& input = header.input();
  AppendToKey(key_, &backend, input.dtype(), input.shape(), input.row_stride_bytes(),
              request_.data.size(), header.layout(), header.result_type(), header.precision());
  entry_.upload = [this](device::BatchInputs& inputs, int /*first_item*/) {
    return Upload(inputs);
  };
}

absl::StatusOr<Stage> Job::Start() {
  if (request_.operations.size() > kMaxOperations) {
    return Invalid("operations has ", request_.operations.size(), " entries; the limit is ",
                   kMaxOperations);
  }
  compiled_ = programs_.Find(key_, request_.operations);
  if (compiled_ != nullptr) return RunRecent();
  return Stage::OnHost(&device::Timing::prepare_us, [this] { return Compile(); });
}

Tensor Job::output() const { return entry_.results.front().Reshaped(compiled_->output().shape()); }

absl::StatusOr<v1::RunRequest> Job::ParseOperations() {
  v1::RunRequest whole = request_.header;
  for (const absl::Cord& operation : request_.operations) {
    if (!whole.add_operations()->ParseFromString(operation)) {
      return Invalid("operations[", whole.operations_size() - 1, "] is not a valid Operation");
    }
  }
  if (whole.operations_size() > 1) label_ = "chain";
  if (whole.operations_size() == 1) {
    const int number = whole.operations(0).kind_case();
    if (const auto* kind = v1::Operation::descriptor()->FindFieldByNumber(number)) {
      label_ = kind->name();
    }
  }
  return whole;
}

absl::StatusOr<Stage> Job::Compile() {
  // An equal request may have been compiled while this one waited.
  compiled_ = programs_.Find(key_, request_.operations);
  if (compiled_ != nullptr) return RunRecent();

  const device::Context::Options& limits = context_.options();
  ASSIGN_OR_RETURN(const v1::RunRequest whole, ParseOperations());
  ASSIGN_OR_RETURN(
      Translation translation,
      Translate(whole, static_cast<int64_t>(request_.data.size()), limits.max_tensor_bytes));
  ASSIGN_OR_RETURN(Program program, graph::Compile(translation.graph, backend_.layout_rules()));
  RETURN_IF_ERROR(CheckLimits(program, translation.output, backend_, limits));
  // Once built, the plan counts against the cache, so later requests need room only for results.
  ASSIGN_OR_RETURN(const int64_t plan_bytes, HostBytesOfPlan(program, backend_));
  RETURN_IF_ERROR(reserve_(translation.output.bytes() + plan_bytes));
  // The plan is built here, and not held: a queue of jobs must not be a queue of plans.
  RETURN_IF_ERROR(context_.plans().Acquire(program, backend_).status());

  compiled_ = std::make_shared<CompiledList>(context_.plans(), backend_, std::move(program),
                                             std::move(translation.output), label_);
  programs_.Remember(key_, request_.operations, compiled_);
  return InBatch();
}

absl::StatusOr<Stage> Job::RunRecent() {
  label_ = compiled_->label();
  RETURN_IF_ERROR(reserve_(compiled_->output().bytes()));
  return InBatch();
}

Stage Job::InBatch() { return Stage::InBatch(*compiled_, entry_, Stage::Finished); }

absl::Status Job::Upload(device::BatchInputs& inputs) {
  if (request_.header.describe_steps()) steps_ = inputs.plan().Summary();
  const engine::Plan::Port& port = inputs.plan().inputs().front();
  // The port ends with the last element, and the data perhaps with that row's padding.
  return inputs.transfer().Upload(std::exchange(request_.data, {}).Subcord(0, port.bytes),
                                  port.address);
}

}  // namespace convlane::operations
