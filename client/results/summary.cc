#include "client/results/summary.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace convlane::results {

std::vector<ClassShare> SharesOf(const client::ClassMap& map) {
  std::map<int64_t, int64_t> counts;
  auto last = counts.end();  // Neighbours mostly have the same class.
  for (const int64_t class_id : map.classes.ToInts()) {
    if (last == counts.end() || last->first != class_id) last = counts.try_emplace(class_id).first;
    ++last->second;
  }
  std::vector<ClassShare> shares;
  for (const auto [class_id, count] : counts) {
    const bool has_label = class_id >= 0 && class_id < std::ssize(map.labels);
    shares.push_back({class_id, has_label ? map.labels[class_id] : "",
                      static_cast<double>(count) / map.classes.type().elements()});
  }
  return shares;
}

TensorSummary SummaryOf(const client::NamedTensor& output) {
  TensorSummary summary{output};
  const absl::StatusOr<Tensor> tensor = output.ToTensor();
  if (!tensor.ok() || tensor->bytes().empty()) return summary;
  float min = INFINITY;
  float max = -INFINITY;
  double sum = 0;
  bool has_nan = false;
  VisitDType(tensor->dtype(), [&]<class T>(T) {
    for (const T each : tensor->values<T>()) {
      const auto value = static_cast<float>(each);
      min = std::min(min, value);
      max = std::max(max, value);
      sum += value;
      has_nan |= std::isnan(value);
    }
  });
  summary.range = {min, sum / tensor->type().elements(), max};
  if (has_nan) summary.range = {NAN, NAN, NAN};
  return summary;
}

TensorSummary SummaryOf(const client::DenseMap& map) {
  return SummaryOf(client::NamedTensor::Of("values", map.values));
}

}  // namespace convlane::results
