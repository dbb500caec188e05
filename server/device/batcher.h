// Runs one network at one input shape on one back end, in batches.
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
#include "server/device/context.h"
#include "server/device/plan_run.h"

namespace convlane::device {

// A plan has a fixed batch size, its bucket, and serves one batch at a time. A batcher starts with
// one plan. When lanes wait for it or jobs pile up, a thread of its own builds more and larger ones
// while serving goes on, so a model holds only the memory that its load calls for. Thread-safe.
class Batcher : public Runner {
 public:
  struct Spec {
    const Backend* backend = nullptr;
    // Axis 0 of each port counts items.
    std::function<absl::StatusOr<std::unique_ptr<engine::Plan>>(int items)> build_plan;
    // The most items of different jobs in one batch. With 0 the ports have no such axis: each job
    // is one item and has them to itself.
    int max_batch = 0;
    int64_t item_pixels = 1;
    bool keeps_first_plan = false;  // Whoever else wants its memory.
  };

  // While it waits to run, it counts towards the batch size that plans are built for.
  class Entry : public PlanEntry {
   public:
    Entry(std::shared_ptr<Batcher> batcher, int item_count);
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry() { StopWaiting(); }

    Batcher& batcher() const { return *batcher_; }
    void StopWaiting();

   private:
    const std::shared_ptr<Batcher> batcher_;
    bool is_waiting_ = true;
  };

  Batcher(Context& context, Spec spec);
  ~Batcher() override;

  const Backend& backend() const { return *spec_.backend; }
  int max_batch() const override { return ready_batch_; }
  absl::Status Run(std::span<BatchEntry* const> batch, Lane& lane) override;

  // Whether there is a plan for a job of `items`. Warm builds it, and runs it once.
  bool IsWarm(int items) const;
  absl::Status Warm(int items);
  // Lends a plan for one item.
  absl::Status WithPlan(absl::FunctionRef<absl::Status(engine::Plan&)> use);
  int64_t item_output_bytes() const { return item_output_bytes_; }  // 0 until it is warm.

 private:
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
  void Want(int bucket);  // With mutex_ held.
  void BuildWanted();

  Context& context_;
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
  explicit BatcherCache(Context& context) : context_(context) {}

  std::shared_ptr<Batcher> Get(const Backend& backend, std::string shape_key,
                               absl::FunctionRef<Batcher::Spec()> make_spec);
  // Drops those that were used longest ago, with their plans, while there are too many.
  void Trim();

 private:
  struct Entry {
    std::shared_ptr<Batcher> batcher;
    uint64_t last_use = 0;
  };

  Context& context_;
  std::mutex mutex_;
  std::map<std::string, Entry> entries_;
  uint64_t uses_ = 0;
};

}  // namespace convlane::device
