// The job for a request that lists operations.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "kernels/backend/backend.h"
#include "proto/operations.pb.h"
#include "server/device/context.h"
#include "server/device/plan_run.h"
#include "server/operations/program_cache.h"

namespace convlane::operations {

inline constexpr int kMaxOperations = 256;

// A RunRequest, with its large parts left as they came.
struct Request {
  v1::RunRequest header;               // Without the operations and the input's data.
  std::vector<absl::Cord> operations;  // Each a serialised v1::Operation.
  absl::Cord data;
};

class Job : public device::Job {
 public:
  // Asked for room for the result, once its size is known and before anything is allocated.
  using Reserve = std::function<absl::Status(int64_t bytes)>;

  Job(device::Context& context, ProgramCache& programs, Request request, const Backend& backend,
      Reserve reserve);

  // A request unlike the recent ones is checked and compiled on the host first.
  absl::StatusOr<device::Stage> Start() override;

  // The operation's field name, "chain" for several, or "unknown" if they have not been read.
  const std::string& label() const { return label_; }
  // Once it has run.
  Tensor output() const;
  const std::vector<engine::TaskSummary>& steps() const { return steps_; }

 private:
  absl::StatusOr<v1::RunRequest> ParseOperations();
  absl::StatusOr<device::Stage> Compile();
  absl::StatusOr<device::Stage> RunRecent();
  device::Stage InBatch();
  absl::Status Upload(device::BatchInputs& inputs);

  device::Context& context_;
  ProgramCache& programs_;
  Request request_;
  const Backend& backend_;
  Reserve reserve_;
  std::string key_;
  std::string label_ = "unknown";
  std::shared_ptr<CompiledList> compiled_;
  device::PlanEntry entry_;
  std::vector<engine::TaskSummary> steps_;
};

}  // namespace convlane::operations
