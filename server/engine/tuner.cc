#include "server/engine/tuner.h"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "kernels/ops/key.h"

namespace convlane::engine {
namespace {

// A short kernel is timed in a chain, as it will run; a long one needs no repeats.
constexpr int kMaxRepeats = 12;
constexpr int64_t kChainBytes = int64_t{256} << 20;
// Noise must not overturn the back end's own ranking.
constexpr double kClearGain = 0.98;
// Tuning runs a task hundreds of times, which must not multiply the work that --max-work admitted.
constexpr double kMostChainMicros = 10'000;
constexpr double kMostTunedMicros = 50'000;

std::string ShapeKey(const Program& program, const Task& task) {
  std::string key;
  AppendToKey(key, task.provider, task.steps.size(), task.kernels.size());
  for (const int step : task.steps) AppendKey(program.steps[step].op(), key);
  for (const Kernel& kernel : task.kernels) AppendToKey(key, kernel.name);
  for (const std::vector<Operand>* operands : {&task.reads, &task.writes}) {
    for (const Operand& operand : *operands) {
      // Whatever strides and offsets allow or forbid shows in the kernels' names.
      AppendToKey(key, operand.view.dtype, operand.view.shape);
    }
  }
  return key;
}

int RepeatsFor(const Task& task, double micros) {
  int64_t bytes = 1;
  for (const std::vector<Operand>* operands : {&task.reads, &task.writes}) {
    for (const Operand& operand : *operands) bytes += operand.view.type().bytes();
  }
  const auto repeats = static_cast<int>(std::clamp<int64_t>(kChainBytes / bytes, 2, kMaxRepeats));
  return repeats * micros > kMostChainMicros ? 1 : repeats;
}

absl::StatusOr<std::unique_ptr<Recording>> RecordChain(const Kernel& kernel,
                                                       const Bindings& bindings, int repeats,
                                                       Queue& queue) {
  std::vector<Launch> chain(repeats);
  for (int i = 0; i < repeats; ++i) {
    chain[i].run = [&](StreamHandle stream) {
      return kernel.run({.buffers = bindings.buffers, .packed = bindings.packed, .stream = stream});
    };
    if (i > 0) chain[i].after = {i - 1};
  }
  return queue.Record(std::move(chain));
}

absl::StatusOr<double> TimeOneRun(const Kernel& kernel, const Bindings& bindings, Queue& queue) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Recording> recording,
                   RecordChain(kernel, bindings, 1, queue));
  absl::Status status = queue.Mark(0);
  status.Update(queue.Replay(*recording));
  status.Update(queue.Mark(1));
  status.Update(queue.Wait());
  RETURN_IF_ERROR(status);
  return queue.MicrosBetween(0, 1);
}

}  // namespace

absl::StatusOr<int> Tuner::Choose(const Program& program, const Task& task,
                                  const Bindings& bindings, Queue& queue) {
  if (task.kernels.size() == 1) return 0;
  std::string key = ShapeKey(program, task);
  const std::scoped_lock lock(mutex_);
  if (const auto found = choices_.find(key); found != choices_.end()) return found->second;

  const double once = TimeOneRun(task.kernels[0], bindings, queue).value_or(0);
  if (once > kMostTunedMicros) return 0;
  int best = -1;
  double best_micros = std::numeric_limits<double>::infinity();
  absl::Status failure;
  for (int i = 0; i < std::ssize(task.kernels); ++i) {
    const absl::StatusOr<double> micros =
        TimeKernel(task.kernels[i], bindings, RepeatsFor(task, once), queue);
    failure.Update(micros.status());
    if (micros.ok() && *micros < kClearGain * best_micros) {
      best = i;
      best_micros = *micros;
    }
  }
  if (best < 0) return failure;
  choices_.emplace(std::move(key), best);
  return best;
}

absl::StatusOr<double> TimeKernel(const Kernel& kernel, const Bindings& bindings, int repeats,
                                  Queue& queue) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Recording> recording,
                   RecordChain(kernel, bindings, repeats, queue));

  // The first replay warms up, and keeps the device busy while the two timed ones are queued.
  absl::Status status;
  for (int mark = 0; mark < 3 && status.ok(); ++mark) {
    status = queue.Replay(*recording);
    status.Update(queue.Mark(mark));
  }
  status.Update(queue.Wait());
  RETURN_IF_ERROR(status);
  ASSIGN_OR_RETURN(const double first, queue.MicrosBetween(0, 1));
  ASSIGN_OR_RETURN(const double second, queue.MicrosBetween(1, 2));
  return std::min(first, second) / repeats;
}

}  // namespace convlane::engine
