// What the rules of RunTimeSizes share.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/onnx/builder.h"
#include "server/onnx/operand.h"

namespace convlane::onnx {

inline constexpr std::string_view kOtherSize =
    "a size that depends on values does not fit the shapes that it is used with";

absl::Status NoRule(std::string_view what = "it");

inline bool IsCounted(const std::optional<Operand>& x) { return x && x->counted; }
inline Operand WhenFull(const Operand& x) {
  return x.extremes ? Operand{x.extremes->when_full} : x;
}

// A list of sizes or pads, which is constant or follows from the counts.
struct SizeList {
  static absl::StatusOr<SizeList> Of(const Builder& builder, const Operand& x);

  std::vector<int64_t> when_empty;
  std::vector<int64_t> when_full;
  std::optional<int64_t> varying;  // The index of the entry that differs in them.
};

}  // namespace convlane::onnx
