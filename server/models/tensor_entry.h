// Requests that hold the network's own tensors.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/device/batcher.h"
#include "server/models/model.h"
#include "server/models/network.h"
#include "server/models/ports.h"
#include "server/settings/settings.h"

namespace convlane::models {

// Thread-safe.
class TensorEntry : public std::enable_shared_from_this<TensorEntry> {
 public:
  TensorEntry(std::shared_ptr<const Network> network, Ports ports, const Settings& settings);

  const Signature& signature() const { return ports_.signature; }
  absl::StatusOr<std::unique_ptr<InferJob>> NewJob(Request request, const Backend& backend) const;

  // For one item of each input, with `open_size` wherever else the shape is open. Null if the
  // values of an input decide the plan.
  absl::StatusOr<std::shared_ptr<device::Batcher>> TypicalBatcher(const Backend& backend,
                                                                  int64_t open_size) const;
  // All the outputs, for inputs of which none decides the plan.
  absl::StatusOr<std::vector<Tensor>> Run(std::span<const Tensor> inputs,
                                          const Backend& backend) const;

 private:
  class Job;
  // An input as the network gets it.
  struct Input {
    TensorType type;
    absl::Cord data;
  };

  absl::StatusOr<std::vector<Input>> CheckInputs(std::vector<WireTensor> given) const;
  SizeKind KindOf(const std::vector<Input>& inputs) const;
  std::shared_ptr<device::Batcher> BatcherFor(const std::vector<Input>& inputs,
                                              const Backend& backend, SizeKind kind,
                                              bool tune) const;

  std::shared_ptr<const Network> network_;
  Ports ports_;
  std::vector<Labels> labels_;  // For each of the signature's outputs.
  bool merges_requests_;
  mutable device::BatcherCache batchers_{network_->context()};
};

}  // namespace convlane::models
