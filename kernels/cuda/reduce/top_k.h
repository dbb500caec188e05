// TopK, as a merge sort that keeps only the first k of every list.
// Sort:  each value and its index make a unique key. A block narrows one stretch of a row to at
//        most `capacity` keys, by radix selection, and sorts them into a list.
// Merge: up to 32 lists become one. A key's place is the number of larger keys, which a warp for
//        each list finds by bisection, for 32 keys at a time.
// The last launch writes values and indices in place of keys.
#pragma once

#include "kernels/cuda/common/walk.h"

namespace convlane::cuda {

struct TopKParams {
  static constexpr int kMaxThreads = 1024;
  static constexpr int kMostMerged = 32;
  static constexpr int kKeysPerMergingBlock = 32;
  static constexpr int KeyBytes(DType dtype) { return dtype == DType::kInt64 ? 16 : 8; }

  // [row, list, length] keys. A row's last list may be short.
  struct Lists {
    void* keys = nullptr;
    Divisor count;
    int length = 0;
    int span = 0;  // The values that each stands for.
  };

  Array x, y, indices;
  int size = 0;
  bool largest = true;
  int capacity = 0;  // A power of two, from a warp up, that holds a sorted list.
  Lists from, to;
  Divisor blocks_per_list;       // Of `from`.
  std::array<int, 3> strides{};  // Along the axis, in x, y and the indices.
  Walk<3> rows;
};

// A block for each list, with `capacity` keys of shared memory.
auto SortKernel(DType dtype) -> void (*)(TopKParams);
auto MergeKernel(DType dtype) -> void (*)(TopKParams);

}  // namespace convlane::cuda
