// What the scheduler runs. A model, or a list of operations, turns each request into a Job.
#pragma once

#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "kernels/backend/device.h"

namespace convlane::schedule {

// Where a request's time went. The device's stages are those of its whole batch.
struct Timing {
  double queue_us = 0;    // Set by the scheduler.
  double prepare_us = 0;  // Set by the scheduler: Job::Prepare, less its decoding.
  double decode_us = 0;
  double upload_us = 0;
  double compute_us = 0;
  double download_us = 0;
};

// A device has a few lanes, each with a thread and a queue, so that one batch's copies overlap
// another's compute. What a runner keeps by lane index needs no lock.
struct Lane {
  int index = 0;
  Queue& queue;
};

class Job;

// Runs jobs that can share a batch: a model at one input shape, say. Several lanes may call it at
// once.
class Runner {
 public:
  virtual ~Runner() = default;

  // The most items in a batch. A job with more runs alone.
  virtual int max_batch() const { return 1; }

  // Uploads, computes, downloads and waits, then leaves each job its results, in memory that is
  // neither pinned nor the device's, and its timing. An error fails the whole batch; a job's own
  // status fails it alone. The jobs are those whose runner() this is.
  virtual absl::Status Run(std::span<Job* const> batch, const Lane& lane) = 0;
};

// One request, already validated. One thread at a time uses it.
class Job {
 public:
  virtual ~Job() = default;

  // Slow work on the host, such as decoding a picture or building a plan. It runs on a worker
  // thread while the device serves others. A job that has none saves the hop between threads.
  virtual bool needs_preparing() const { return false; }
  virtual absl::Status Prepare() { return absl::OkStatus(); }

  // Asked once prepared. The job keeps its runner alive; jobs with the same one may be batched.
  virtual Runner& runner() = 0;
  virtual int items() const { return 1; }  // Images.

  absl::Status status;
  Timing timing;
};

}  // namespace convlane::schedule
