// Runs one model at one input shape on one back end, in batches.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/graph/graph.h"
#include "server/models/network.h"
#include "server/models/request.h"
#include "server/models/staging.h"
#include "server/schedule/job.h"

namespace convlane::models {

class BatchJob;

// A plan has a fixed batch size, its bucket, and serves one batch at a time. A batcher starts with
// one plan. When lanes wait for it or jobs pile up, a thread of its own builds more and larger ones
// while serving goes on, so a model holds only the memory that its load calls for. Thread-safe.
class Batcher : public schedule::Runner {
 public:
  struct Spec {
    std::shared_ptr<const Network> network;
    const Backend* backend = nullptr;
    // Axis 0 of each port counts items.
    std::function<absl::StatusOr<graph::Graph>(int items)> make_graph;
    // The most items of different jobs in one batch. With 0 the ports have no such axis: each job
    // is one item and has them to itself.
    int max_batch = 0;
    int64_t item_pixels = 1;
    SizeKind size_kind = SizeKind::kOther;  // Of one item.
    bool tune = false;
    bool evictable = false;  // Otherwise the first plan, if tuned, stays outside the plan cache.
  };

  explicit Batcher(Spec spec);
  ~Batcher() override;

  const Backend& backend() const { return *spec_.backend; }
  int max_batch() const override { return ready_batch_; }
  absl::Status Run(std::span<schedule::Job* const> batch, const schedule::Lane& lane) override;

  // Whether there is a plan for a job of `items`. Warm builds it, and runs it once.
  bool IsWarm(int items) const;
  absl::Status Warm(int items);
  // Lends a plan for one item.
  absl::Status WithPlan(absl::FunctionRef<absl::Status(engine::Plan&)> use);
  int64_t item_output_bytes() const { return item_output_bytes_; }  // 0 until it is warm.

 private:
  friend class BatchJob;

  struct Bucket {
    std::vector<bool> busy;  // For each of its plans.
    bool building = false;
    bool closed = false;  // Building another has failed.
  };

  int BucketFor(int items) const;
  absl::StatusOr<engine::PlanLease> Acquire(int bucket, int copy);
  // Leaves it in the cache, and returns its bytes.
  absl::StatusOr<int64_t> BuildPlan(int bucket, int copy);
  // `lock` holds mutex_, except while the plan is built. No other may be in the making for
  // `bucket`.
  absl::Status AddPlan(int bucket, std::unique_lock<std::mutex>& lock);
  // Waits for one of the bucket's first `copies` plans.
  absl::Status WithBucket(int bucket, int copies,
                          absl::FunctionRef<absl::Status(engine::Plan&)> use);
  absl::Status RunOn(const engine::Plan& plan, std::span<BatchJob* const> jobs, int items,
                     Queue& queue);
  void Want(int bucket);  // With mutex_ held.
  void BuildWanted();

  const Spec spec_;
  const int batch_limit_;
  const int max_copies_;
  const std::string key_prefix_;

  std::atomic<int> ready_batch_ = 1;
  std::atomic<int> waiting_items_ = 0;
  std::atomic<int64_t> item_output_bytes_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::map<int, Bucket> buckets_;
  int64_t plan_bytes_ = 0;  // Of all its plans, which are for plan_items_ in all.
  int64_t plan_items_ = 0;
  std::deque<int> wanted_;  // The builder runs while there are any, and works on the first.
  std::jthread builder_;
};

// The batchers of one entry point, by back end and shape. Thread-safe.
class BatcherCache {
 public:
  std::shared_ptr<Batcher> Get(const Backend& backend, std::string shape_key,
                               absl::FunctionRef<Batcher::Spec()> make_spec);
  // Drops those that were used longest ago, with their plans, while there are too many.
  void Trim();

 private:
  struct Entry {
    std::shared_ptr<Batcher> batcher;
    uint64_t last_use = 0;
  };

  std::mutex mutex_;
  std::map<std::string, Entry> entries_;
  uint64_t uses_ = 0;
};

// A job that a Batcher runs.
class BatchJob : public InferJob {
 public:
  // `owner` keeps alive `cache` and whatever else the job refers to.
  BatchJob(std::shared_ptr<const void> owner, BatcherCache& cache, std::shared_ptr<Batcher> batcher,
           int items);
  ~BatchJob() override;

  const Backend& backend() const final { return batcher_->backend(); }
  schedule::Runner& runner() final { return *batcher_; }
  int items() const final { return items_; }
  int64_t extra_bytes() const override { return items_ * batcher_->item_output_bytes(); }
  bool needs_preparing() const override { return !batcher_->IsWarm(items_); }
  absl::Status Prepare() override;
  absl::StatusOr<std::vector<WireTensor>> TakeOutputs() final { return std::move(outputs_); }

  virtual int64_t placed_bytes() const { return 0; }  // As Staging::Begin counts them.
  virtual absl::Status Upload(Staging& staging, const engine::Plan& plan, int first_item) = 0;
  // From this job's part of the plan's outputs.
  virtual absl::StatusOr<std::vector<WireTensor>> Answer(std::span<const Tensor> results) = 0;

 private:
  friend class Batcher;

  void StopWaiting();

  std::shared_ptr<const void> owner_;
  BatcherCache& cache_;
  std::shared_ptr<Batcher> batcher_;
  int items_;
  bool is_waiting_ = true;
  std::vector<WireTensor> outputs_;
};

}  // namespace convlane::models
