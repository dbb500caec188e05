// The attention kernel for every GPU. mma_kernel.cu describes it.
#pragma once

#include "kernels/cuda/attention/params.h"

namespace convlane::cuda::attention {

enum class Products : uint8_t {
  kHalf,
  kSplitTf32,  // FP32 as three TF32 products. sm_80 and up.
  kFloat,      // FP32 without tensor cores.
};

struct MmaTile {
  Products products;
  int head;

  constexpr int ElementBytes() const { return products == Products::kHalf ? 2 : 4; }
  // As many as fit a T4's shared memory.
  constexpr int Keys() const { return products == Products::kHalf ? 64 : head <= 96 ? 32 : 16; }
  // The padding spreads eight rows over all banks.
  constexpr int RowBytes() const { return head * ElementBytes() + 16; }
  constexpr int SharedBytes() const { return (kTileQueries + 2 * Keys()) * RowBytes(); }
};

auto MmaKernelFor(Products products, int head_index) -> void (*)(Params);

}  // namespace convlane::cuda::attention
