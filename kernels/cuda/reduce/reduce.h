// Kernels that reduce along some axes: Reduce, Softmax and Normalize.
//
// A team of threads takes each group of values that is reduced together. Results do not depend on
// timing: partial results meet in a fixed order, and never through atomics.
#pragma once

#include "kernels/cuda/common/walk.h"
#include "kernels/ops/function.h"

namespace convlane::cuda {

inline constexpr int kMaxTeamThreads = 512;  // In a block.
inline constexpr int kLoadsInFlight = 4;     // For each member.

// The most teams that may interleave their threads: 128 bytes of FP16 packs, or a warp.
constexpr int MaxInterleaved(int lanes) { return lanes > 1 ? 8 : 32; }

// A thread's number is, from the low bits up: which of several interleaved teams, which member,
// which further set of teams. Teams interleave when adjacent groups are adjacent in memory.
template <int kViews>
struct Teams {
  Walk<kViews> groups;  // View 0 is x and 1 is y.
  Walk<kViews> values;  // Within a group.
  int interleave_bits = 0;
  int member_bits = 0;
  int span = 0;  // Long groups are split: blockIdx.y takes this many values of each.
};

// Split groups take two launches: one measures each split, and the other applies all the measures.
enum class Phase : uint8_t { kWhole, kMeasure, kApply };

struct ReduceParams {
  Array x, y;
  Reduction reduction = Reduction::kSum;
  int divisor = 1;       // Of a mean.
  int split_stride = 0;  // In y, from one split's results to the next's.
  // Indices alone have phases. Other partial results are reduced like any values.
  void* measures = nullptr;  // [split, group] of Ranked.
  Phase phase = Phase::kWhole;
  int splits = 1;
  Teams<2> teams;
};

struct SoftmaxParams {
  Array x, y;
  void* measures = nullptr;  // [split, group, {maximum, sum of powers}]
  Phase phase = Phase::kWhole;
  bool log = false;
  Teams<2> teams;
};

struct NormalizeParams {
  Array x, y, scale, bias;
  float* moments = nullptr;  // [split, group, lane, {mean, sum of squared deviations}]
  Phase phase = Phase::kWhole;
  bool affine_varies = true;  // Scale or bias changes within a group.
  float epsilon = 0;
  Teams<4> teams;  // x, y, scale, bias.
};

// With kFloatLanes, a team takes that many adjacent groups. Indices and integers take one.
auto ReduceKernel(Reduction reduction, DType dtype, int lanes) -> void (*)(ReduceParams);
auto SoftmaxKernel(bool one_round) -> void (*)(SoftmaxParams);
auto NormalizeKernel(int lanes) -> void (*)(NormalizeParams);

// For contiguous groups, where `values` counts packs. Each member keeps one in its registers, or
// `packs` of them.
inline constexpr int kMostPacksEach = 4;
auto SoftmaxPacksKernel() -> void (*)(SoftmaxParams);
auto NormalizePacksKernel(int packs) -> void (*)(NormalizeParams);

}  // namespace convlane::cuda
