#include "client/results/summary.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/status/status_macros.h"
#include "client/library/class_map.h"

namespace convlane::results {
namespace {

ClassShares SharesOf(const client::ClassMap& map) {
  std::map<int64_t, int64_t> counts;
  auto last = counts.end();  // Neighbours mostly have the same class.
  for (const int64_t class_id : map.classes.ToInts()) {
    if (last == counts.end() || last->first != class_id) last = counts.try_emplace(class_id).first;
    ++last->second;
  }
  ClassShares shares;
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

absl::StatusOr<Result> SummarizeFindings(const client::InferReply& reply) {
  return client::ReadFindings(reply);
}

absl::StatusOr<Result> SummarizeClassMap(const client::InferReply& reply) {
  ASSIGN_OR_RETURN(const client::ClassMap map, client::ReadClassMap(reply));
  return SharesOf(map);
}

absl::StatusOr<Result> SummarizeTensors(const client::InferReply& reply) {
  std::vector<TensorSummary> tensors;
  for (const client::NamedTensor& output : reply.outputs) tensors.push_back(SummaryOf(output));
  return tensors;
}

// Without a row, an answer is summarised as plain tensors.
struct AnswerKind {
  std::string_view task;
  absl::StatusOr<Result> (*summarize)(const client::InferReply&);
};

constexpr AnswerKind kAnswerKinds[] = {
    {"detect", SummarizeFindings},
    {"classify", SummarizeFindings},
    {"segment", SummarizeClassMap},
};

}  // namespace

absl::StatusOr<Result> Summarize(const std::string& task, const client::InferReply& reply) {
  const auto* kind = std::ranges::find(kAnswerKinds, task, &AnswerKind::task);
  return kind != std::end(kAnswerKinds) ? kind->summarize(reply) : SummarizeTensors(reply);
}

}  // namespace convlane::results
