#include "server/operations/executor.h"

#include <algorithm>
#include <utility>

#include "absl/status/status_macros.h"
#include "kernels/ops/key.h"
#include "server/engine/arena.h"
#include "server/graph/compile.h"
#include "server/operations/fields.h"
#include "server/operations/translate.h"
#include "server/schedule/estimate.h"
#include "server/schedule/work.h"

namespace convlane::operations {
namespace {

constexpr size_t kMaxRecent = 128;
constexpr int64_t kMaxRecentBytes = int64_t{128} << 20;  // Of weights, as they came.

enum Mark : uint8_t { kStart, kUploaded, kComputed };

absl::Status CheckLimits(const Program& program, const TensorType& output, const Backend& backend,
                         const Limits& limits) {
  if (output.bytes() > limits.output_bytes) {
    return absl::ResourceExhaustedError(absl::StrCat("the output, ", ToString(output), ", has ",
                                                     output.bytes(), " bytes; --max-output is ",
                                                     limits.output_bytes));
  }
  return schedule::CheckWork(program, backend, limits.work_seconds);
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

// A request in compiled form. Immutable.
class Pipeline : public schedule::Runner {
 public:
  Pipeline(Program program, TensorType output, std::string label)
      : program_(std::move(program)), output_(std::move(output)), label_(std::move(label)) {}

  const TensorType& output() const { return output_; }
  const std::string& label() const { return label_; }

  absl::Status Run(std::span<schedule::Job* const> batch, const schedule::Lane& lane) override {
    auto& job = static_cast<Job&>(*batch.front());
    ASSIGN_OR_RETURN(schedule::Transfer * transfer,
                     job.executor_.TransferFor(job.backend_.device(), lane.queue));
    ASSIGN_OR_RETURN(const engine::PlanLease plan,
                     job.executor_.plans_.Acquire(program_, job.backend_));
    absl::Status status = RunPlan(*plan, *transfer, lane.queue, job);
    // Nothing may still be queued on a plan when it goes back.
    if (!status.ok()) status.Update(lane.queue.Wait());
    if (job.request_.header.describe_steps()) job.steps_ = plan->Summary();
    return status;
  }

 private:
  absl::Status RunPlan(const engine::Plan& plan, schedule::Transfer& transfer, Queue& queue,
                       Job& job) const {
    const schedule::Clock::time_point start = schedule::Clock::now();
    const engine::Plan::Port& input = plan.inputs().front();
    RETURN_IF_ERROR(queue.Mark(kStart));
    // The port ends with the last element, and the data perhaps with that row's padding.
    RETURN_IF_ERROR(transfer.Upload(job.request_.data.Subcord(0, input.bytes), input.address));
    RETURN_IF_ERROR(queue.Mark(kUploaded));
    RETURN_IF_ERROR(queue.Replay(plan.recording()));
    RETURN_IF_ERROR(queue.Mark(kComputed));
    job.request_.data.Clear();
    job.output_.emplace(output_);
    RETURN_IF_ERROR(
        transfer.Download(plan.outputs().front().address, job.output_->mutable_bytes()));
    const double total_us = schedule::Micros(schedule::Clock::now() - start);

    schedule::Timing& timing = job.timing;
    ASSIGN_OR_RETURN(timing.upload_us, queue.MicrosBetween(kStart, kUploaded));
    ASSIGN_OR_RETURN(timing.compute_us, queue.MicrosBetween(kUploaded, kComputed));
    timing.download_us = std::max(0.0, total_us - timing.upload_us - timing.compute_us);
    return absl::OkStatus();
  }

  const Program program_;
  const TensorType output_;
  const std::string label_;
};

Job::Job(Executor& executor, Request request, const Backend& backend, Reserve reserve)
    : executor_(executor),
      request_(std::move(request)),
      backend_(backend),
      reserve_(std::move(reserve)) {
  const v1::RunRequest& header = request_.header;
  const v1::Tensor& input = header.input();
  AppendToKey(key_, &backend, input.dtype(), input.shape(), input.row_stride_bytes(),
              request_.data.size(), header.layout(), header.result_type(), header.precision());
}

absl::StatusOr<std::unique_ptr<Job>> Job::Make(Executor& executor, Request request,
                                               const Backend& backend, Reserve reserve) {
  if (request.operations.size() > kMaxOperations) {
    return Invalid("operations has ", request.operations.size(), " entries; the limit is ",
                   kMaxOperations);
  }
  std::unique_ptr<Job> job(new Job(executor, std::move(request), backend, std::move(reserve)));
  job->pipeline_ = executor.Find(job->key_, job->request_.operations);
  if (job->pipeline_ != nullptr) {
    job->label_ = job->pipeline_->label();
    RETURN_IF_ERROR(job->reserve_(job->pipeline_->output().bytes()));
  }
  return job;
}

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

absl::Status Job::Prepare() {
  // An equal request may have been prepared while this one waited.
  pipeline_ = executor_.Find(key_, request_.operations);
  if (pipeline_ != nullptr) {
    label_ = pipeline_->label();
    return reserve_(pipeline_->output().bytes());
  }

  ASSIGN_OR_RETURN(const v1::RunRequest whole, ParseOperations());
  ASSIGN_OR_RETURN(
      Translation translation,
      Translate(whole, static_cast<int64_t>(request_.data.size()), executor_.limits_.tensor_bytes));
  ASSIGN_OR_RETURN(Program program, graph::Compile(translation.graph, backend_.layout_rules()));
  RETURN_IF_ERROR(CheckLimits(program, translation.output, backend_, executor_.limits_));
  // Once built, the plan counts against the cache, so later requests need room only for results.
  ASSIGN_OR_RETURN(const int64_t plan_bytes, HostBytesOfPlan(program, backend_));
  RETURN_IF_ERROR(reserve_(translation.output.bytes() + plan_bytes));
  // The plan is built here, and not held: a queue of jobs must not be a queue of plans.
  RETURN_IF_ERROR(executor_.plans_.Acquire(program, backend_).status());

  pipeline_ = std::make_shared<Pipeline>(std::move(program), std::move(translation.output), label_);
  executor_.Remember(key_, request_.operations, pipeline_);
  return absl::OkStatus();
}

schedule::Runner& Job::runner() { return *pipeline_; }

std::shared_ptr<Pipeline> Executor::Find(const std::string& key,
                                         const std::vector<absl::Cord>& operations) {
  const std::scoped_lock lock(recent_mutex_);
  const auto found = std::ranges::find_if(recent_, [&](const Recent& recent) {
    return recent.key == key && recent.operations == operations;
  });
  if (found == recent_.end()) return nullptr;
  recent_.splice(recent_.begin(), recent_, found);
  return found->pipeline;
}

void Executor::ShareWithRecent(std::vector<absl::Cord>& operations) {
  const std::scoped_lock lock(recent_mutex_);
  const auto found = std::ranges::find(recent_, operations, &Recent::operations);
  if (found != recent_.end()) operations = found->operations;
}

void Executor::Remember(std::string key, const std::vector<absl::Cord>& operations,
                        std::shared_ptr<Pipeline> pipeline) {
  Recent recent{.key = std::move(key), .pipeline = std::move(pipeline)};
  for (const absl::Cord& operation : operations) {
    // A copy, since the request's pieces keep whole network buffers alive.
    recent.operations.emplace_back(std::string(operation));
    recent.bytes += static_cast<int64_t>(operation.size());
  }
  ShareWithRecent(recent.operations);
  const std::scoped_lock lock(recent_mutex_);
  recent_bytes_ += recent.bytes;
  recent_.push_front(std::move(recent));
  while (recent_.size() > kMaxRecent || recent_bytes_ > kMaxRecentBytes) {
    recent_bytes_ -= recent_.back().bytes;
    recent_.pop_back();
  }
}

void Executor::ForgetRecent() {
  const std::scoped_lock lock(recent_mutex_);
  recent_.clear();
  recent_bytes_ = 0;
}

absl::StatusOr<schedule::Transfer*> Executor::TransferFor(Device& device, Queue& queue) {
  const std::scoped_lock lock(transfers_mutex_);
  auto found = transfers_.find(&queue);
  if (found == transfers_.end()) {
    ASSIGN_OR_RETURN(schedule::Transfer transfer, schedule::Transfer::Make(device, queue));
    found = transfers_.emplace(&queue, std::move(transfer)).first;
  }
  return &found->second;
}

}  // namespace convlane::operations
