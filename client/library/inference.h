// Requests and replies of the Open Inference Protocol, and convlane's frames on top of it.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/tensor.h"

namespace convlane::client {

using Parameters = std::map<std::string, std::variant<bool, int64_t, double, std::string>>;

// By the protocol's name for it; nullopt for the types that a Tensor cannot hold.
std::optional<DType> ParseDType(std::string_view datatype);

struct TensorInfo {
  std::string name;
  std::string datatype;  // "FP32", "BYTES"
  Dims shape;            // In a model's description, -1 is any size.
};

std::string ToString(const TensorInfo& info);  // "images FP32 [1, 3, 640, 640]"
std::string ToString(const std::vector<TensorInfo>& infos);

// An input or output of any of the protocol's types.
struct NamedTensor : TensorInfo {
  static NamedTensor Of(std::string name, const Tensor& tensor);  // Shares the bytes.
  // The input of a model with frame settings: pixels, or the bytes of a picture file.
  static NamedTensor Frame(const Tensor& frame);

  absl::StatusOr<Tensor> ToTensor() const;  // Shares the bytes.
  absl::StatusOr<std::vector<std::string>> ToStrings() const;

  Tensor raw;  // Its bytes are those on the wire.
};

struct InferRequest {
  std::string model;
  std::string version;  // Empty for the highest.
  std::vector<NamedTensor> inputs;
  std::vector<std::string> outputs;  // Empty for all.
  Parameters parameters;             // docs/models.md lists those of frames.
};

struct InferReply {
  absl::StatusOr<NamedTensor> Output(std::string_view name) const;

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
  std::string task;  // "detect", "classify", "segment" or "image"; empty if it takes no frames.
  std::string why_tensors_only;  // If it takes no frames though its file names a task.
  std::string backend;
  std::string precision;
};

// An object that a detector found, or one of a classifier's best classes.
struct Finding {
  int64_t class_id = 0;
  std::string label;
  float score = 0;
  std::optional<std::array<float, 4>> box;    // x1, y1, x2, y2 in the frame's pixels.
  std::vector<std::vector<float>> keypoints;  // Each x, y and perhaps a confidence.
};

struct Findings {
  std::vector<Finding> list;  // Best first.
  bool truncated = false;     // The detector's limits cut the list.
};

// From a detector's or classifier's reply, for each frame of the request.
absl::StatusOr<std::vector<Findings>> ReadFindings(const InferReply& reply);

}  // namespace convlane::client
