// How a network's inputs and outputs look to clients, with Triton's settings applied.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/onnx/model.h"
#include "server/request/signature.h"
#include "server/settings/settings.h"

namespace convlane::models {

inline constexpr int kDefaultMaxBatch = 32;

struct Ports {
  struct Link {
    int index = 0;  // Among the network's inputs or outputs.
    // Triton's reshape: the network's shape, whose open sizes are those of the served one in turn.
    std::optional<Dims> reshape;
  };

  const TensorSpec& InputNamed(std::string_view name) const;

  Signature signature;        // In the order of the settings, where they give one.
  std::vector<Link> inputs;   // All the network's, in its order.
  std::vector<Link> outputs;  // One for each of the signature's.
};

// Refuses settings that contradict the network.
absl::StatusOr<Ports> MakePorts(const onnx::Model& model, const Settings& settings);

// Whether the ranks are equal, and so is each size that neither leaves open.
bool ShapesAgree(const Dims& a, const Dims& b);
// `to`, with its open sizes taken in turn from where `shape` fills those of `from`.
Dims Refitted(const Dims& shape, const Dims& from, Dims to);

}  // namespace convlane::models
