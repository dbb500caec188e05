// The depthwise kernels' arguments and tiles. depthwise_kernel.cu describes the kernels.
#pragma once

#include "kernels/cuda/conv/params.h"

namespace convlane::cuda::conv {

inline constexpr int kDepthwiseThreads = 128;

struct DepthwiseTile {
  DType dtype;
  int taps;    // On both axes.
  int stride;  // Across.
  int run;     // Output pixels a thread.
  bool dilated = false;
};

// Short runs give small layers enough threads; long ones read less.
inline constexpr DepthwiseTile kDepthwiseTiles[] = {
    {DType::kFloat16, 3, 1, 1},       {DType::kFloat16, 3, 1, 4},       {DType::kFloat16, 3, 2, 1},
    {DType::kFloat16, 3, 2, 4},       {DType::kFloat32, 3, 1, 4},       {DType::kFloat32, 3, 2, 2},
    {DType::kFloat16, 3, 1, 4, true}, {DType::kFloat32, 3, 1, 4, true},
};

struct DepthwiseParams {
  const void* input;
  const float* weights;  // [tap, channel]
  Epilogue epilogue;
  Geometry geometry;
  Divisor pieces;  // Of 4 channels, in a pixel.
  Divisor runs;    // In a row.
  Divisor phases;  // Dilated runs interleave: each stretch of a row has this many.
  int threads;
};

using DepthwiseKernel = void (*)(DepthwiseParams);
DepthwiseKernel DepthwiseKernelFor(int tile_index);

inline constexpr int kHaloChannels = 32;
inline constexpr int kHaloRun = 7;  // Divides the sides of the usual classifiers' feature maps.
inline constexpr int kHaloLeastWarps = 4;
inline constexpr int kHaloMostWarps = 7;

struct HaloTile {
  // The input pixels that `outputs` adjacent results read along an axis.
  constexpr int Span(int outputs) const { return (outputs - 1) * stride + taps; }
  constexpr int SharedBytes(int warps) const {
    return Span(warps * rows) * Span(kHaloRun) * kHaloChannels * 4;
  }

  DType dtype;
  int taps;    // On both axes.
  int stride;  // Likewise.
  int rows;    // Of results, for a warp.
};

inline constexpr HaloTile kHaloTiles[] = {
    {DType::kFloat16, 5, 1, 2}, {DType::kFloat16, 5, 2, 1}, {DType::kFloat16, 7, 1, 1},
    {DType::kFloat16, 7, 1, 2}, {DType::kFloat32, 5, 1, 2}, {DType::kFloat32, 5, 2, 1},
    {DType::kFloat32, 7, 1, 2},
};

struct HaloParams {
  const void* input;
  const float* weights;  // [tap, channel]
  Epilogue epilogue;
  Geometry geometry;
  int channels;
  Divisor chunks;  // Of kHaloChannels.
  Divisor runs;    // In a row.
  Divisor bands;   // Of a block's rows, in an image.
};

using HaloKernel = void (*)(HaloParams);
HaloKernel HaloKernelFor(int tile_index);

}  // namespace convlane::cuda::conv
