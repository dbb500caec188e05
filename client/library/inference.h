// Requests and replies of the Open Inference Protocol, and convlane's frames on top of it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "client/library/answer.h"
#include "client/library/named_tensor.h"

namespace convlane::client {

using Parameters = std::map<std::string, std::variant<bool, int64_t, double, std::string>>;

struct InferRequest {
  std::string model;
  std::string version;  // Empty for the highest.
  std::vector<NamedTensor> inputs;
  std::vector<std::string> outputs;  // Empty for all.
  Parameters parameters;             // docs/models.md lists those of frames.
};

struct InferReply {
  absl::StatusOr<NamedTensor> Output(std::string_view name) const;
  std::string task() const;  // The kind of answer. Empty unless the request held a frame.

  std::vector<NamedTensor> outputs;
  Parameters parameters;
};

struct ModelStatus {
  std::string name;
  std::string version;
  std::string state;   // "READY", "UNAVAILABLE"
  std::string reason;  // Why it is not ready.
};

struct ModelInfo {
  std::vector<TensorInfo> inputs;  // The network's own tensors.
  std::vector<TensorInfo> outputs;
  // Only convlane's server states these.
  std::string task;  // Its kind of answer, such as "detect"; empty if it takes no frames.
  std::string why_tensors_only;  // If it takes no frames though its file names a task.
  std::string backend;
  std::string precision;
};

// What a reply says of each frame or region of its request. The network's own outputs, and the
// images of a batch of frames, stay together as one answer.
absl::StatusOr<Answers> ReadAnswers(const InferReply& reply);

// The same, from a detector's or classifier's reply.
absl::StatusOr<std::vector<Findings>> ReadFindings(const InferReply& reply);

}  // namespace convlane::client
