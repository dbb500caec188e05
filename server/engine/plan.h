// A program made ready to run: its memory, its packed weights and one recording of its tasks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/backend/backend.h"
#include "kernels/ops/program.h"
#include "server/engine/tuner.h"
#include "server/engine/weights.h"

namespace convlane::engine {

struct PlanOptions {
  // Shares packed weights with other plans, none of which can then be rebound.
  WeightStore* weights = nullptr;
  // Times each task's kernels. Without it, the back end's first choice runs.
  Tuner* tuner = nullptr;
};

// The best that a device can do, for floors.
struct PeakRates {
  double operations_per_second = 0;
  double bytes_per_second = 0;
};

struct TaskSummary {
  std::string name;         // Of the node that it came from.
  std::string description;  // "conv 3x3 silu: FP16 [1, 64, 80, 80] -> FP16 [1, 64, 80, 80]"
  std::string provider;
  std::string kernel;
  std::vector<int> after;  // The tasks that it waits for.
  int64_t operations = 0;
  int64_t bytes = 0;  // Read and written, weights included.

  double FloorMicros(const PeakRates& peak) const;
};

// Whether Plan::Build failed for want of memory. A limit's refusal has the same code.
bool IsOutOfMemory(const absl::Status& status);

// One run at a time: for several in flight, build several plans. To run without allocating, copy
// the inputs to their ports, replay the recording and copy the outputs out, all on one queue.
class Plan {
 public:
  // Its bytes are its own, and zero at first. A run leaves the inputs as they were.
  struct Port {
    std::string name;
    View view;
    std::byte* address = nullptr;  // In the device's memory; aligned to kBufferAlignment.
    int64_t bytes = 0;             // view.BytesNeeded()
  };

  static absl::StatusOr<std::unique_ptr<Plan>> Build(Program program, const Backend& backend,
                                                     const PlanOptions& options = {});

  const Backend& backend() const { return backend_; }
  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }
  const Recording& recording() const { return *recording_; }
  Queue& queue() { return *queue_; }  // The plan's own; any other of the device does as well.

  // Runs on host memory, and waits. Refuses a buffer shorter than its port, and an output that
  // overlaps any other buffer.
  absl::Status Run(std::span<const std::span<const std::byte>> inputs,
                   std::span<const std::span<std::byte>> outputs);
  // The same for dense ports.
  absl::StatusOr<std::vector<Tensor>> Run(std::span<const Tensor> inputs);

  // Takes the constants of `program`, whose KeyOf equals that of the plan's own. Packs only those
  // that changed, and waits for their upload. A plan for which this fails must not run again.
  absl::Status Rebind(const Program& program);

  // Ports, temporaries, and weights that are not a WeightStore's.
  int64_t device_bytes() const { return device_bytes_; }

  std::vector<TaskSummary> Summary() const;
  std::string Describe() const;  // A line for each task, and the totals.

  // The device's time for a run on the inputs now in the ports: the median of `runs`.
  absl::StatusOr<double> TimeMicros(int runs);
  // Each task's time alone, with warm caches, in the order of Summary.
  absl::StatusOr<std::vector<double>> TimeTasksMicros();

 private:
  // A task with its choice of kernel, its place in the order and its weights' addresses.
  struct BoundTask {
    Task task;
    int kernel = 0;
    std::vector<int> after;
    std::vector<std::byte*> packed;
  };

  explicit Plan(const Backend& backend) : backend_(backend) {}

  absl::Status SetUp(Program program, const PlanOptions& options);
  absl::Status AllocateBuffers(std::vector<Task> tasks);
  absl::Status LoadWeights(WeightStore* shared_store);
  absl::Status ClearArena();
  absl::Status Tune(Tuner& tuner);
  absl::Status Record();
  Bindings BindingsOf(const BoundTask& task) const;

  const Backend& backend_;
  Program program_;  // As the back end left it, without its constants' values.
  std::vector<BoundTask> tasks_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;

  Memory arena_;
  int64_t arena_bytes_ = 0;
  int64_t device_bytes_ = 0;
  std::vector<std::byte*> addresses_;  // By buffer index.

  std::vector<Packing> packings_;
  std::vector<std::shared_ptr<Weights>> weights_;  // One for each of packings_.
  bool shares_weights_ = false;

  std::unique_ptr<Queue> queue_;
  std::unique_ptr<Recording> recording_;
};

}  // namespace convlane::engine
