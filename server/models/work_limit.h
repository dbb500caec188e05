// How --max-work applies to a model. It bounds the work that a client chooses, by the size or the
// number of its inputs, and not that which the operator chose by loading the model.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "kernels/backend/backend.h"
#include "kernels/ops/program.h"

namespace convlane::models {

enum class SizeKind : uint8_t {
  kOwn,      // One item, of a size that the file or the settings give.
  kPicture,  // One item of a model with open sizes, within those that networks are trained at.
  kOther,
};

// For one item, whose open sizes have this product.
SizeKind KindOfOpenSize(int64_t pixels);

absl::Status CheckWork(const Program& program, const Backend& backend, SizeKind kind,
                       double max_seconds);

// The rule for a model with open sizes, in words.
std::string DescribeWorkLimit(double max_seconds);

}  // namespace convlane::models
