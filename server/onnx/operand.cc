#include "server/onnx/operand.h"

#include <algorithm>

#include "absl/strings/str_split.h"

namespace convlane::onnx {

bool IsOneOf(std::string_view op, std::string_view ops) {
  const auto words = absl::StrSplit(ops, ' ');
  return std::find(words.begin(), words.end(), op) != words.end();
}

bool Compares(std::string_view op) {
  return IsOneOf(op, "Equal Greater GreaterOrEqual Less LessOrEqual");
}

bool OnlyMoves(std::string_view op) {
  return IsOneOf(op,
                 "Concat DepthToSpace Expand Flatten Gather GatherElements GatherND Identity Pad "
                 "Reshape Scatter ScatterElements ScatterND Slice SpaceToDepth Split Squeeze Tile "
                 "Transpose Trilu Unsqueeze Where");
}

}  // namespace convlane::onnx
