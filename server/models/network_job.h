// What the jobs for tensors and for frames share: the stages that run a network and answer.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "server/answers/answerer.h"
#include "server/device/batcher.h"
#include "server/models/model.h"

namespace convlane::models {

class NetworkJob : public InferJob {
 public:
  // `owner` keeps alive `cache` and whatever else the job refers to.
  NetworkJob(std::shared_ptr<const void> owner, device::BatcherCache& cache,
             std::shared_ptr<device::Batcher> batcher, int items);

  // Builds a plan if there is none yet, runs in a batch, and answers.
  absl::StatusOr<device::Stage> Start() override;

  const Backend& backend() const final { return entry_.batcher().backend(); }
  int items() const final { return entry_.items; }
  int64_t extra_bytes() const override { return items() * entry_.batcher().item_output_bytes(); }
  std::vector<WireTensor> TakeOutputs() final { return std::move(outputs_); }

 private:
  virtual absl::Status Upload(device::BatchInputs& inputs, int first_item) = 0;
  virtual void ReleaseInputs() {}
  // From this job's part of the plan's outputs.
  virtual Answer MakeAnswer(std::span<const Tensor> results) = 0;

  device::Stage InBatch();
  absl::StatusOr<device::Stage> Finish();

  std::shared_ptr<const void> owner_;
  device::BatcherCache& cache_;
  device::Batcher::Entry entry_;
  std::vector<std::string> result_names_;
  std::vector<WireTensor> outputs_;
};

// Refuses a request's parameter that was not asked for, and says what it is for.
absl::Status RefuseOtherParameters(const ParameterReader& parameters);

}  // namespace convlane::models
