// One version of a model, loaded and warm.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/device/job.h"
#include "server/request/request.h"
#include "server/request/signature.h"

namespace convlane::models {

// It keeps its model alive.
class InferJob : public device::Job {
 public:
  // The executor of this back end's device must run the job.
  virtual const Backend& backend() const = 0;
  // Host memory that the job takes beyond the request's own bytes, as far as is known before it
  // runs: decoded pictures and results.
  virtual int64_t extra_bytes() const = 0;
  // Once it has finished without error.
  virtual std::vector<WireTensor> TakeOutputs() = 0;
  // The reply's parameters that say how to read those.
  virtual Parameters tasks() const { return {}; }
};

// Thread-safe. A reload makes a new Model; whoever holds the old one can go on using it.
class Model {
 public:
  virtual ~Model() = default;

  virtual const std::string& name() const = 0;
  virtual int64_t version() const = 0;

  // The network's own tensors.
  virtual const Signature& tensors() const = 0;
  // The frame and its results; null if the model takes no frames.
  virtual const Signature* frames() const = 0;

  // Checks a request of either kind. Quick: it copies no frame and builds no plan.
  virtual absl::StatusOr<std::unique_ptr<InferJob>> NewJob(Request request) const = 0;
};

using ModelHandle = std::shared_ptr<const Model>;

}  // namespace convlane::models
