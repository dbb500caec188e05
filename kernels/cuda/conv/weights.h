// How a convolution's bias and weights are packed for its kernels.
#pragma once

#include <cstdint>

#include "kernels/backend/task.h"
#include "kernels/cuda/conv/problem.h"

namespace convlane::cuda::conv {

// The bias (see BiasOfRow), then the weights as [step, plane, packed row, step_elements]. A row's
// elements run through slabs of input channels, then taps, then the slab's channels. Padding is
// zero. No tile size enters, so all of a family's kernels, at every batch size, share one copy.
struct WeightLayout {
  enum class Kind : uint8_t {
    kPlain,
    kTensorCores,  // With rows in ChannelOfColumn's order.
    kSplitTf32,    // Likewise, in two planes: the high part, and the rest.
  };

  DType dtype = DType::kFloat32;
  Kind kind = Kind::kPlain;
  Sections sections;
  int taps = 1;
  int slab_channels = 1;
  int step_elements = 1;
  // Where among a section's input channels the weights start, and a shortcut's.
  int first_channel = 0;
  int first_shortcut_channel = 0;
  // The input is an earlier product's sums, whose channels are in ChannelOfColumn's order.
  bool follows_product = false;
  // A normalisation is folded in, and the weights are multiplied by a power of two. A row's second
  // bias is then the sum of its weights, and the bias after the last row is 1 over that power.
  bool normalizes = false;

  int element_bytes() const { return SizeOf(dtype); }
  int planes() const { return kind == Kind::kSplitTf32 ? 2 : 1; }
  int64_t rows() const { return int64_t{sections.count} * sections.packed_rows; }
  int slabs() const;
  int64_t steps() const;
  int64_t weights_offset() const;  // In bytes.
  int64_t bytes() const;           // Of the bias and the weights.
};

// For plain FP32 arithmetic: [tap, channel of the group, packed row].
WeightLayout FloatLayout(const Problem& problem, const Sections& sections);

Packing PackingOf(const Problem& problem, const WeightLayout& layout);

}  // namespace convlane::cuda::conv
