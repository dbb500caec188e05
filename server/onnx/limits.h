// How much one model may ask of its importer. docs/server.md lists these.
#pragma once

#include <cstdint>

namespace convlane::onnx {

inline constexpr int64_t kMaxExternalBytes = int64_t{8} << 30;
// Parsed, a field takes up to a hundred times its two bytes. A tensor's data is one field.
inline constexpr int kMaxFields = 1 << 21;
// With those in branches. No pass recurses along them, so this also limits a chain's length.
inline constexpr int kMaxNodes = 1 << 16;
inline constexpr int kMaxBranchDepth = 16;
inline constexpr int kMaxCallDepth = 32;  // Of model-local functions.
// What copies of those functions may take in memory, beyond one of each.
inline constexpr int64_t kMaxInlinedBytes = int64_t{256} << 20;
// A name is cut to this. It is only for people, and each primitive gets a copy.
inline constexpr int kMaxNodeName = 256;
// Inputs, or outputs, of a node or of the model; and elements of a shape, of axes, or the like.
inline constexpr int kMaxListLength = 1024;

// Operators turn into several primitives and constants each, and some into hundreds.
inline constexpr int kMaxValues = 1 << 16;
// Of all the tables of indices and positions that operators work out when planning.
inline constexpr int64_t kMaxTableEntries = int64_t{1} << 22;

}  // namespace convlane::onnx
