// Writes PrepareFrame's result, for the frame of this block.
#pragma once

#include "kernels/cuda/common/floats.cuh"
#include "kernels/cuda/vision/prepare_frame.h"
#include "kernels/ops/vision/frame_formulas.h"

namespace convlane::cuda {

// Calls `visit(to)` with the address of a pixel's first channel, in the result's type.
template <class Visitor>
__device__ __forceinline__ void VisitResult(const PrepareFrameParams& p, int x, int y,
                                            Visitor visit) {
  const int64_t offset = blockIdx.z * p.frame_stride + y * p.row_stride + x * p.column_stride;
  VisitFloatType(p.result.dtype,
                 [&]<class T>(T) { visit(static_cast<T*>(p.result.data) + offset); });
}

template <class T>
__device__ __forceinline__ void StorePixel(const PrepareFrameParams& p, T* to, const Pixel& pixel) {
  to[0] = static_cast<T>(pixel[0]);
  if (p.op.channels() == 1) return;
  to[p.channel_stride] = static_cast<T>(pixel[1]);
  to[2 * p.channel_stride] = static_cast<T>(pixel[2]);
}

}  // namespace convlane::cuda
