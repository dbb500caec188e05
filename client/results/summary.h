// Maps and tensors in short, as the command and the server's own HTTP route show it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "client/library/answer.h"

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

TensorSummary SummaryOf(const client::NamedTensor& output);
TensorSummary SummaryOf(const client::DenseMap& map);
std::vector<ClassShare> SharesOf(const client::ClassMap& map);  // Of the classes that occur.

}  // namespace convlane::results
