// The tensors that a model takes and gives.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kernels/ops/tensor.h"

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
  std::optional<float> score_threshold;  // A detector's, for a request that names none.
};

// kNchw or kNhwc, if the shape is that of a batch of pictures.
inline TensorSpec::Format PictureLayout(const Dims& shape) {
  if (shape.size() != 4) return TensorSpec::Format::kNone;
  if (shape[1] == 1 || shape[1] == 3) return TensorSpec::Format::kNchw;
  return shape[3] == 1 || shape[3] == 3 ? TensorSpec::Format::kNhwc : TensorSpec::Format::kNone;
}

}  // namespace convlane::models
