// A model's reply in short, as the command and the server's own HTTP route show it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "client/library/inference.h"

namespace convlane::results {

struct TensorSummary : client::TensorInfo {
  struct Range {
    double min = 0;  // NaN if any element is.
    double mean = 0;
    double max = 0;
  };
  std::optional<Range> range;  // Unless it is empty, or does not hold numbers.
};

struct ClassShare {
  int64_t class_id = 0;
  std::string label;  // Empty if it has none.
  double share = 0;   // Of a class map's pixels.
};

using FrameFindings = std::vector<client::Findings>;
using ClassShares = std::vector<ClassShare>;
using Result = std::variant<FrameFindings, ClassShares, std::vector<TensorSummary>>;

// `task` is the model's if the request held a frame, and otherwise empty.
absl::StatusOr<Result> Summarize(const std::string& task, const client::InferReply& reply);

}  // namespace convlane::results
