// What must hold of a model's values for its answer to be right. What cannot be proved when
// planning becomes a Check, so that kernels need no way to report a fault.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "server/onnx/builder.h"
#include "server/onnx/checks/bounds.h"
#include "server/onnx/model.h"

namespace convlane::onnx {

class Guards {
 public:
  explicit Guards(graph::Graph& graph) : graph_(graph), bounds_(graph) {}

  void SetSubject(std::string subject) { subject_ = std::move(subject); }  // For what follows.
  Interval BoundsOf(Value x) { return bounds_.Of(x); }

  // These refuse a constant at once. Negative indices count from the end.
  absl::Status RequireIndices(const Result& indices, int64_t axis_size);
  absl::Status RequireDivisor(const Result& divisor);
  void RequireWithin(Value x, int64_t least, int64_t most, std::string_view problem);
  void RequireMagnitudeBelow(Value x, double limit, std::string_view problem);
  // `where` makes a BOOL of any shape, which must be false throughout.
  void Forbid(std::function<Result(Builder&)> where, std::string_view problem);

  size_t size() const { return guards_.size(); }
  // Those from `first` on are checked only in the runs in which the BOOL scalar is true.
  void Restrict(size_t first, const Result& applies);

  // Until this is called, the graph holds no node of theirs.
  absl::StatusOr<std::vector<Check>> AddChecks();

 private:
  struct Guard {
    std::function<Result(Builder&)> where;
    std::string problem;
  };

  graph::Graph& graph_;
  Bounds bounds_;
  std::string subject_;
  std::vector<Guard> guards_;
};

}  // namespace convlane::onnx
