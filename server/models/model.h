// One version of a model, loaded and warm.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/tensor.h"
#include "server/models/request.h"

namespace convlane::models {

struct TensorSpec {
  enum class Format : uint8_t { kNone, kNhwc, kNchw };

  std::string name;
  std::string datatype;
  Dims shape;  // As in ModelMetadata: with the batch axis, and -1 where any size goes.
  Format format = Format::kNone;
  std::string label_filename;
  bool is_optional = false;
};

// What ModelMetadata and ModelConfig report.
struct Signature {
  // Above 0, axis 0 of every tensor is the batch, which ModelConfig's dims leave out.
  int max_batch_size = 0;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  // ModelConfig's parameters.
  std::map<std::string, std::string> parameters;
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
