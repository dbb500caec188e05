#include "server/onnx/checks/guards.h"

#include <algorithm>
#include <span>

#include "absl/status/status_macros.h"
#include "absl/strings/strip.h"
#include "kernels/ops/errors.h"

namespace convlane::onnx {
namespace {

using enum Function;

// Begins the name of a check's output. It is not UTF-8, so no output that is served has it.
constexpr std::string_view kCheckMark = "\xFF";

bool AnyIsTrue(const Tensor& flags) { return std::ranges::count(flags.values<bool>(), true) > 0; }

}  // namespace

absl::Status Guards::RequireIndices(const Result& indices, int64_t axis_size) {
  ASSIGN_OR_RETURN(const Value x, indices);
  const TensorType& type = graph_.type(x);
  if (IsFloat(type.dtype())) return Invalid("the indices are floats; they must be integers");
  const auto size = static_cast<double>(axis_size);
  const Interval known = BoundsOf(x);
  if (type.elements() == 0 || known.Within(-size, size - 1)) return absl::OkStatus();
  if (graph_.constant(x) != nullptr) {
    return Invalid("an index is ",
                   static_cast<int64_t>(known.least < -size ? known.least : known.most),
                   "; the axis has ", axis_size, " elements");
  }
  RequireWithin(x, -axis_size, axis_size - 1,
                absl::StrCat("an index is out of range; the axis has ", axis_size,
                             " elements, so it must be from ", -axis_size, " to ", axis_size - 1));
  return absl::OkStatus();
}

absl::Status Guards::RequireDivisor(const Result& divisor) {
  constexpr std::string_view kProblem = "an integer is divided by zero";
  ASSIGN_OR_RETURN(const Value x, divisor);
  const DType dtype = graph_.type(x).dtype();
  if (IsFloat(dtype) || !BoundsOf(x).Holds(0)) return absl::OkStatus();
  if (const Tensor* known = graph_.constant(x)) {
    return std::ranges::count(known->ToInts(), 0) > 0 ? Invalid(kProblem) : absl::OkStatus();
  }
  Forbid([=](Builder& builder) { return builder.Map(kEqual, {x, builder.Scalar(0, dtype)}); },
         kProblem);
  return absl::OkStatus();
}

void Guards::RequireWithin(Value x, int64_t least, int64_t most, std::string_view problem) {
  if (BoundsOf(x).Within(least, most)) return;
  Forbid(
      [=](Builder& builder) {
        const auto whole = [&](int64_t bound) {
          return builder.Scalar(static_cast<double>(bound), DType::kInt64);
        };
        const Result wide = builder.Convert(x, DType::kInt64);
        return builder.Map(kOr, {builder.Map(kLess, {wide, whole(least)}),
                                 builder.Map(kLess, {whole(most), wide})});
      },
      problem);
}

void Guards::RequireMagnitudeBelow(Value x, double limit, std::string_view problem) {
  if (const Interval known = BoundsOf(x); -limit < known.least && known.most < limit) return;
  Forbid(
      [=](Builder& builder) {
        const Result magnitude = builder.Map(kAbs, {builder.Convert(x, DType::kFloat32)});
        return builder.Map(kLessOrEqual, {builder.Scalar(limit), magnitude});
      },
      problem);
}

void Guards::Forbid(std::function<Result(Builder&)> where, std::string_view problem) {
  guards_.push_back({std::move(where), absl::StrCat(subject_, ": ", problem)});
}

void Guards::Restrict(size_t first, const Result& applies) {
  for (Guard& guard : std::span(guards_).subspan(first)) {
    guard.where = [where = std::move(guard.where), applies](Builder& builder) {
      return builder.Map(kAnd, {where(builder), applies});
    };
  }
}

absl::StatusOr<std::vector<Check>> Guards::AddChecks() {
  Builder builder(graph_);
  graph_.SetNodeName("check");
  std::vector<Check> checks;
  for (const Guard& guard : guards_) {
    ASSIGN_OR_RETURN(const Value where, guard.where(builder));
    if (const Tensor* known = builder.constant(where)) {
      if (AnyIsTrue(*known)) return Invalid(guard.problem);
      continue;
    }
    const Result row = builder.Reshape(where, {1, builder.elements(where)});
    ASSIGN_OR_RETURN(const Value failed, builder.Reduce(row, Reduction::kMax, {1}));
    if (std::ranges::count(checks, failed, &Check::failed) > 0) continue;
    checks.push_back({guard.problem, failed});
  }
  return checks;
}

void AddCheckOutputs(graph::Graph& graph, std::span<const Check> checks) {
  for (const Check& check : checks) {
    graph.AddOutput(absl::StrCat(kCheckMark, check.problem), check.failed);
  }
}

absl::Status OutcomeOfCheck(std::string_view output_name, const Tensor& result) {
  const bool failed = absl::ConsumePrefix(&output_name, kCheckMark) && AnyIsTrue(result);
  return failed ? Invalid(output_name) : absl::OkStatus();
}

}  // namespace convlane::onnx
