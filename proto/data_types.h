// The element types that operations take, by their names on the wire.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "kernels/ops/dtype.h"
#include "proto/operations.pb.h"

namespace convlane::v1 {

using TypePair = std::pair<DType, DataType>;
inline constexpr auto kTypePairs = std::to_array<TypePair>({{DType::kFloat32, DATA_TYPE_FP32},
                                                            {DType::kFloat16, DATA_TYPE_FP16},
                                                            {DType::kUint8, DATA_TYPE_UINT8},
                                                            {DType::kUint16, DATA_TYPE_UINT16}});

constexpr std::optional<DataType> DataTypeOf(DType dtype) {
  const auto* pair = std::ranges::find(kTypePairs, dtype, &TypePair::first);
  return pair == kTypePairs.end() ? std::nullopt : std::optional(pair->second);
}

constexpr std::optional<DType> DTypeOf(DataType type) {
  const auto* pair = std::ranges::find(kTypePairs, type, &TypePair::second);
  return pair == kTypePairs.end() ? std::nullopt : std::optional(pair->first);
}

}  // namespace convlane::v1
