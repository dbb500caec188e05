// Makes jobs of requests that list operations.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "kernels/backend/backend.h"
#include "proto/operations.pb.h"
#include "server/engine/plan_cache.h"
#include "server/operations/limits.h"
#include "server/schedule/job.h"
#include "server/schedule/transfer.h"

namespace convlane::operations {

// A RunRequest, with its large parts left as they came.
struct Request {
  v1::RunRequest header;               // Without the operations and the input's data.
  std::vector<absl::Cord> operations;  // Each a serialised v1::Operation.
  absl::Cord data;
};

class Executor;
class Pipeline;

class Job : public schedule::Job {
 public:
  // Asked for room for the result, once its size is known and before anything is allocated.
  using Reserve = std::function<absl::Status(int64_t bytes)>;

  // Quick. A request unlike the recent ones is checked in Prepare.
  static absl::StatusOr<std::unique_ptr<Job>> Make(Executor& executor, Request request,
                                                   const Backend& backend, Reserve reserve);

  bool needs_preparing() const override { return pipeline_ == nullptr; }
  absl::Status Prepare() override;
  schedule::Runner& runner() override;

  // The operation's field name, "chain" for several, or "unknown" if they have not been read.
  const std::string& label() const { return label_; }
  // Once it has run.
  const Tensor& output() const { return *output_; }
  const std::vector<engine::TaskSummary>& steps() const { return steps_; }

 private:
  friend class Pipeline;

  Job(Executor& executor, Request request, const Backend& backend, Reserve reserve);
  absl::StatusOr<v1::RunRequest> ParseOperations();

  Executor& executor_;
  Request request_;
  const Backend& backend_;
  Reserve reserve_;
  std::string key_;  // All that decides the program, but for the operations.
  std::string label_ = "unknown";
  std::shared_ptr<Pipeline> pipeline_;
  std::optional<Tensor> output_;
  std::vector<engine::TaskSummary> steps_;
};

// What jobs share: plans, pinned memory, and recent requests in compiled form, so that a camera's
// next frame goes straight to a lane. Thread-safe. It outlives its jobs.
class Executor {
 public:
  explicit Executor(const Limits& limits) : limits_(limits), plans_(limits.plan_cache_bytes) {}

  engine::PlanCache& plans() { return plans_; }

  // Makes `operations` share their bytes with a recent, equal list. The two then compare at once,
  // however large their weights are.
  void ShareWithRecent(std::vector<absl::Cord>& operations);
  // Lets go of the recent requests, and so of their weights.
  void ForgetRecent();

 private:
  friend class Job;
  friend class Pipeline;

  struct Recent {
    std::string key;
    std::vector<absl::Cord> operations;
    std::shared_ptr<Pipeline> pipeline;
    int64_t bytes = 0;
  };

  std::shared_ptr<Pipeline> Find(const std::string& key, const std::vector<absl::Cord>& operations);
  void Remember(std::string key, const std::vector<absl::Cord>& operations,
                std::shared_ptr<Pipeline> pipeline);
  absl::StatusOr<schedule::Transfer*> TransferFor(Device& device, Queue& queue);

  const Limits limits_;
  engine::PlanCache plans_;

  std::mutex recent_mutex_;
  std::list<Recent> recent_;  // The latest first.
  int64_t recent_bytes_ = 0;

  std::mutex transfers_mutex_;
  std::map<const Queue*, schedule::Transfer> transfers_;
};

}  // namespace convlane::operations
