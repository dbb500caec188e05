// Builds the table that the primitives on frames and boxes read.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <set>
#include <span>
#include <vector>

#include "absl/log/check.h"
#include "kernels/backend/device.h"
#include "kernels/ops/tensor.h"
#include "kernels/ops/vision/box_filter.h"

namespace convlane::test {

// A frame's bytes, for a row to point to.
inline Memory Upload(Device& device, const std::vector<uint8_t>& bytes) {
  Memory memory = *device.Allocate(std::ssize(bytes));
  const std::unique_ptr<Queue> queue = *device.NewQueue();
  CHECK_OK(queue->Copy(memory.get(), std::as_bytes(std::span(bytes)).data(), std::ssize(bytes)));
  CHECK_OK(queue->Wait());
  return memory;
}

struct DetectRow {
  FrameRow frame;
  BoxFilter filter;
};

// Of FrameRows or DetectRows. Every class is wanted but those in `unwanted`.
template <class Row>
Tensor MakeTable(const std::vector<Row>& rows, int classes = 0,
                 const std::set<int>& unwanted = {}) {
  constexpr int kRowWords = sizeof(Row) / sizeof(int64_t);
  const int words = kRowWords + CeilDiv(classes, 64);
  Tensor table(*TensorType::Make(DType::kInt64, {std::ssize(rows), words}));
  std::ranges::fill(table.mutable_values<int64_t>(), -1);
  for (size_t i = 0; i < rows.size(); ++i) {
    uint64_t* row = &table.mutable_values<uint64_t>()[i * words];
    std::memcpy(row, &rows[i], sizeof(Row));
    for (const int c : unwanted) row[kRowWords + c / 64] &= ~(uint64_t{1} << c % 64);
  }
  return table;
}

}  // namespace convlane::test
