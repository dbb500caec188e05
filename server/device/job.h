// What the executor runs. A request becomes a job, which is a chain of stages: each stage ends by
// naming the next.
#pragma once

#include <cstdint>
#include <span>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"

namespace convlane::device {

class Lane;

// Where a request's time went, over all its stages. A batch's times count in full for each job.
struct Timing {
  double queue_us = 0;
  double prepare_us = 0;
  double decode_us = 0;
  double upload_us = 0;
  double compute_us = 0;
  double download_us = 0;

  Timing& operator+=(const Timing& more) {
    queue_us += more.queue_us;
    prepare_us += more.prepare_us;
    decode_us += more.decode_us;
    upload_us += more.upload_us;
    compute_us += more.compute_us;
    download_us += more.download_us;
    return *this;
  }
};

// The parts of a device that work independently. Each has lanes and a fair queue of its own.
enum class Unit : uint8_t { kCompute, kJpegDecoder };

// One job's part in a batch. Each kind of runner takes its own subclass.
struct BatchEntry {
  int items = 1;  // Images.
  // The runner sets these.
  absl::Status status;
  Timing timing;
};

// Runs entries that can share a batch: those for a model at one input shape, say. Several lanes may
// call it at once.
class Runner {
 public:
  virtual ~Runner() = default;

  virtual Unit unit() const { return Unit::kCompute; }
  // The most items in a batch. An entry with more runs alone.
  virtual int max_batch() const { return 1; }
  // Returns once the device is done. An error fails the whole batch, and an entry's own status
  // fails its job alone.
  virtual absl::Status Run(std::span<BatchEntry* const> batch, Lane& lane) = 0;
};

struct Stage;
using NextStage = absl::AnyInvocable<absl::StatusOr<Stage>()>;

struct Stage {
  // Slow work on the host, such as building a plan. It runs on a worker thread while the device
  // serves others, and its time counts as `counted_as`.
  static Stage OnHost(double Timing::* counted_as, NextStage work) {
    return {.counted_as = counted_as, .next = std::move(work)};
  }
  // `then` reads the entry's results, once the lane and the plan are free for the next batch. The
  // job keeps the runner and the entry alive.
  static Stage InBatch(Runner& runner, BatchEntry& entry, NextStage then) {
    return {.runner = &runner, .entry = &entry, .next = std::move(then)};
  }
  static Stage Finished() { return {}; }

  bool is_finished() const { return next == nullptr; }

  double Timing::* counted_as = nullptr;
  Runner* runner = nullptr;
  BatchEntry* entry = nullptr;
  NextStage next;
};

// One request, already validated. One thread at a time uses it.
class Job {
 public:
  virtual ~Job() = default;

  // Names the first stage, and must be quick.
  virtual absl::StatusOr<Stage> Start() = 0;
  virtual int items() const { return 1; }  // Images.

  // The executor sets these.
  absl::Status status;
  Timing timing;
};

}  // namespace convlane::device
