// An inference request, in the Open Inference Protocol's terms but free of protobuf.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "kernels/backend/backend.h"
#include "kernels/ops/tensor.h"

namespace convlane::models {

// Of an input that is compiled into a plan, and so is kept with it.
inline constexpr int64_t kMaxConstantInputBytes = 1 << 20;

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

class Tracking;

// Admits memory that a job turns out to need.
using Reserve = std::function<absl::Status(int64_t bytes)>;

struct Request {
  std::vector<WireTensor> inputs;
  std::vector<RequestedOutput> outputs;  // None means all.
  Parameters parameters;
  const Backend* backend = nullptr;    // The one that the parameters name, if they name one.
  std::shared_ptr<Tracking> tracking;  // Of its stream, if it asks for that.
  Reserve reserve = [](int64_t) { return absl::OkStatus(); };
};

}  // namespace convlane::models
