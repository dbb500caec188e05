// The arguments of the kernel for pictures' few channels. patch_kernel.cu describes it.
#pragma once

#include "kernels/cuda/conv/params.h"

namespace convlane::cuda::conv {

inline constexpr int kPatchWidth = 128;  // Of a tile, in output pixels.
inline constexpr int kPatchHeight = 8;
inline constexpr int kPatchTeamThreads = 128;  // A team does a tile for a few output channels.
inline constexpr int kPatchMostTeams = 4;

struct PatchParams : PlainParams {
  Divisor tiles_across;
  Divisor tiles_down;
  Divisor in_channels;  // Of a group.
  // A tile's input is kept as [channel, row, phase, column of the phase], where the phase is the
  // column modulo the stride. Adjacent results then read adjacent words.
  Divisor phases;
  int phase_columns;
  int rows;

  constexpr int RowFloats() const { return phases.value() * phase_columns; }
  constexpr int PlaneFloats() const { return rows * RowFloats(); }
};

// Its shared memory holds each team's weights, each term's offset, and the input.
using PatchKernel = void (*)(PatchParams);
PatchKernel PatchKernelFor(int thread_channels);  // 1, 4 or 8.

}  // namespace convlane::cuda::conv
