// An inference request and its job, in the Open Inference Protocol's terms but free of protobuf.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "kernels/backend/backend.h"
#include "kernels/ops/tensor.h"
#include "server/schedule/job.h"

namespace convlane::models {

// In a request, nothing here has been checked yet.
struct WireTensor {
  std::string name;
  std::string datatype;  // "FP32", "BYTES"
  Dims shape;
  // The protocol's raw form, in pieces at any alignment. Each BYTES element follows its length.
  absl::Cord data;
};

using Parameter = std::variant<bool, int64_t, double, std::string>;
using Parameters = std::map<std::string, Parameter, std::less<>>;

struct RequestedOutput {
  std::string name;
  int64_t classification = 0;  // Triton's extension: the best k as text, in place of the tensor.
};

struct Request {
  std::vector<WireTensor> inputs;
  std::vector<RequestedOutput> outputs;  // None means all.
  Parameters parameters;
};

// It keeps its model alive.
class InferJob : public schedule::Job {
 public:
  // The scheduler of this back end's device must run the job.
  virtual const Backend& backend() const = 0;
  // Host memory that the job takes beyond the request's own bytes, as far as is known before it
  // runs: decoded pictures and results.
  virtual int64_t extra_bytes() const = 0;
  // Once it has run without error, on any thread.
  virtual absl::StatusOr<std::vector<WireTensor>> TakeOutputs() = 0;
};

}  // namespace convlane::models
