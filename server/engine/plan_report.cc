// What a plan tells people about itself: its tasks, and their times.
#include <algorithm>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "server/engine/plan.h"
#include "server/graph/strides.h"

namespace convlane::engine {
namespace {

constexpr int kTaskRepeats = 20;
constexpr double kMicrosPerSecond = 1e6;
constexpr double kBytesPerMegabyte = 1e6;

int64_t OperationsOf(const Step& step) {
  std::vector<TensorType> types;
  for (const Operand& input : step.inputs()) types.push_back(input.view.type());
  return OperationCount(step.op(), types);
}

int64_t BytesOf(const Task& task) {
  int64_t bytes = 0;
  for (const std::vector<Operand>* operands : {&task.reads, &task.writes}) {
    for (const Operand& operand : *operands) {
      bytes += graph::DistinctElements(operand.view) * SizeOf(operand.view.dtype);
    }
  }
  for (const Packing& packing : task.packings) bytes += packing.bytes;
  return bytes;
}

std::string DescriptionOf(const Program& program, const Task& task) {
  if (task.steps.empty()) return "";
  const std::string ops = absl::StrJoin(task.steps, ", ", [&](std::string* out, int step) {
    absl::StrAppend(out, ToString(program.steps[step].op()));
  });
  return absl::StrCat(ops, ": ", ToString(program.steps[task.steps.front()].input().view.type()),
                      " -> ", ToString(program.steps[task.steps.back()].output().view.type()));
}

// Empty unless some layer runs in 8 bits.
std::string CountOfIntegerLayers(const Program& program) {
  int layers = 0;
  int on_codes = 0;
  for (const Step& step : program.steps) {
    if (TraitsOf(step.op()).range != ResultRange::kProduct) continue;
    ++layers;
    on_codes += step.input().view.dtype == DType::kUint8;
  }
  if (on_codes == 0) return "";
  return absl::StrCat(on_codes, " of ", layers,
                      " convolutions and products run in 8 bits: those that read UINT8\n");
}

}  // namespace

double TaskSummary::FloorMicros(const PeakRates& peak) const {
  return kMicrosPerSecond * std::max(static_cast<double>(operations) / peak.operations_per_second,
                                     static_cast<double>(bytes) / peak.bytes_per_second);
}

std::vector<TaskSummary> Plan::Summary() const {
  std::vector<int> sharers(program_.steps.size());  // A step's work is divided among its tasks.
  for (const BoundTask& bound : tasks_) {
    for (const int step : bound.task.steps) ++sharers[step];
  }
  std::vector<TaskSummary> summaries;
  for (const BoundTask& bound : tasks_) {
    const Task& task = bound.task;
    TaskSummary summary{.name = task.steps.empty() ? "" : program_.steps[task.steps[0]].name(),
                        .description = DescriptionOf(program_, task),
                        .provider = task.provider,
                        .kernel = task.kernels[bound.kernel].name,
                        .after = bound.after,
                        .bytes = BytesOf(task)};
    for (const int step : task.steps) {
      summary.operations += OperationsOf(program_.steps[step]) / sharers[step];
    }
    summaries.push_back(std::move(summary));
  }
  return summaries;
}

std::string Plan::Describe() const {
  std::string text;
  std::vector<int> depths;
  for (const TaskSummary& task : Summary()) {
    int depth = 1;
    for (const int earlier : task.after) depth = std::max(depth, depths[earlier] + 1);
    absl::StrAppendFormat(&text, "%4d  %-82s  %s: %s", depths.size(), task.description,
                          task.provider, task.kernel);
    if (!task.after.empty()) absl::StrAppend(&text, "  after ", absl::StrJoin(task.after, ","));
    if (!task.name.empty()) absl::StrAppend(&text, "  (", absl::Utf8SafeCEscape(task.name), ")");
    text += '\n';
    depths.push_back(depth);
  }
  text += CountOfIntegerLayers(program_);
  double weight_bytes = 0;
  for (const auto& weights : weights_) weight_bytes += static_cast<double>(weights->bytes);
  absl::StrAppendFormat(
      &text, "%d tasks on %s, %d in the longest chain; %.1f MB of buffers, %.1f MB of weights\n",
      tasks_.size(), backend_.name(), depths.empty() ? 0 : std::ranges::max(depths),
      static_cast<double>(arena_bytes_) / kBytesPerMegabyte, weight_bytes / kBytesPerMegabyte);
  return text;
}

absl::StatusOr<double> Plan::TimeMicros(int runs) {
  std::vector<double> times;
  for (int run = 0; run < std::max(runs, 1); ++run) {
    // A GPU is kept busy by an untimed run while the timed one is queued.
    absl::Status status;
    if (run == 0 || !backend_.device().is_host()) status = queue_->Replay(*recording_);
    status.Update(queue_->Mark(0));
    status.Update(queue_->Replay(*recording_));
    status.Update(queue_->Mark(1));
    status.Update(queue_->Wait());
    RETURN_IF_ERROR(status);
    ASSIGN_OR_RETURN(times.emplace_back(), queue_->MicrosBetween(0, 1));
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

absl::StatusOr<std::vector<double>> Plan::TimeTasksMicros() {
  const int repeats = backend_.device().is_host() ? 1 : kTaskRepeats;
  std::vector<double> times;
  for (const BoundTask& bound : tasks_) {
    ASSIGN_OR_RETURN(times.emplace_back(), TimeKernel(bound.task.kernels[bound.kernel],
                                                      BindingsOf(bound), repeats, *queue_));
  }
  return times;
}

}  // namespace convlane::engine
