// Builds the table that PrepareFrame and Detect read.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <set>
#include <vector>

#include "kernels/ops/tensor.h"
#include "kernels/ops/vision/frame_row.h"

namespace convlane::test {

// Every class is wanted but those in `unwanted`.
inline Tensor MakeTable(const std::vector<FrameRow>& rows, int classes = 0,
                        const std::set<int>& unwanted = {}) {
  const int words = FrameRowWords(classes);
  Tensor table(*TensorType::Make(DType::kInt64, {std::ssize(rows), words}));
  std::ranges::fill(table.mutable_values<int64_t>(), -1);
  for (size_t i = 0; i < rows.size(); ++i) {
    uint64_t* row = &table.mutable_values<uint64_t>()[i * words];
    std::memcpy(row, &rows[i], sizeof(FrameRow));
    for (const int c : unwanted) row[FrameRowWords(0) + c / 64] &= ~(uint64_t{1} << c % 64);
  }
  return table;
}

}  // namespace convlane::test
