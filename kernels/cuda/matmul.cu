#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/matmul.h"

namespace convlane::cuda {
namespace {

constexpr int kThreads = MatMulParams::kThreads;
constexpr int kLoadsPerThread = 8;

using Quad = Pack<float, 4>;

// One thread's part in moving a factor's tile, a slab of depth at a time, to shared memory.
template <int kTile>
class SlabLoader {
 public:
  static constexpr int kDepth = kThreads * kLoadsPerThread / kTile;
  using Slab = Quad[kDepth][kTile / 4 + 1];

  // Adjacent threads take whichever axis is closer to contiguous.
  __device__ __forceinline__ SlabLoader(const MatMulParams::Factor& factor, int64_t origin,
                                        int tile)
      : factor_(factor) {
    const bool along_depth = abs(factor.depth_stride) < abs(factor.line_stride);
    line_ = along_depth ? threadIdx.x / kDepth : threadIdx.x % kTile;
    depth_ = along_depth ? threadIdx.x % kDepth : threadIdx.x / kTile;
    line_step_ = along_depth ? kThreads / kDepth : 0;
    depth_step_ = along_depth ? 0 : kThreads / kTile;
    lines_left_ = factor.lines - tile * kTile;
    offset_ = origin + (int64_t{tile} * kTile + line_) * factor.line_stride +
              int64_t{depth_} * factor.depth_stride;
  }

  // What lies outside the matrix reads as 0.
  __device__ __forceinline__ void FetchNext(int depth_left) {
    const int64_t step =
        int64_t{line_step_} * factor_.line_stride + int64_t{depth_step_} * factor_.depth_stride;
#pragma unroll
    for (int i = 0; i < kLoadsPerThread; ++i) {
      fetched_[i] = {};
      if (line_ + i * line_step_ < lines_left_ && depth_ + i * depth_step_ < depth_left) {
        fetched_[i] = Fetch<1>(factor_.array, offset_ + i * step);
      }
    }
    offset_ += int64_t{kDepth} * factor_.depth_stride;
  }

  __device__ __forceinline__ void StoreTo(Slab& slab) const {
#pragma unroll
    for (int i = 0; i < kLoadsPerThread; ++i) {
      reinterpret_cast<float*>(slab[depth_ + i * depth_step_])[line_ + i * line_step_] =
          Unpack(fetched_[i], factor_.array.dtype)[0];
    }
  }

 private:
  const MatMulParams::Factor& factor_;
  int64_t offset_;
  int line_, depth_;
  int line_step_, depth_step_;
  int lines_left_;
  Fetched<1> fetched_[kLoadsPerThread];
};

template <int kTile>
__global__ void __launch_bounds__(kThreads) MatMul(const __grid_constant__ MatMulParams p) {
  using Loader = SlabLoader<kTile>;
  constexpr int kQuads = kTile / 4;
  constexpr int kSlices = kThreads / (kQuads * kQuads);
  constexpr int kSliceDepth = Loader::kDepth / kSlices;
  __shared__ union {
    typename Loader::Slab slabs[2];
    float sums[kSlices][kTile][kTile + 1];
  } shared;

  const auto [rest, tile_column] = p.b.tiles.Divide(blockIdx.x);
  const auto [matrix, tile_row] = p.a.tiles.Divide(rest);
  const auto [y_origin, a_origin, b_origin] = p.batch.At(matrix);
  Loader a(p.a, a_origin, tile_row);
  Loader b(p.b, b_origin, tile_column);
  const int column_quad = threadIdx.x % kQuads;
  const int row_quad = threadIdx.x / kQuads % kQuads;
  const int slice = threadIdx.x / (kQuads * kQuads);
  float sums[4][4] = {};

  AwaitInputs();
  a.FetchNext(p.depth);
  b.FetchNext(p.depth);
#pragma unroll 1
  for (int left = p.depth; left > 0; left -= Loader::kDepth) {
    a.StoreTo(shared.slabs[0]);
    b.StoreTo(shared.slabs[1]);
    __syncthreads();
    a.FetchNext(left - Loader::kDepth);
    b.FetchNext(left - Loader::kDepth);
#pragma unroll 8
    for (int k = 0; k < kSliceDepth; ++k) {
      const Quad rows = shared.slabs[0][slice * kSliceDepth + k][row_quad];
      const Quad columns = shared.slabs[1][slice * kSliceDepth + k][column_quad];
      for (int i = 0; i < 4; ++i) {
        for (int j = 0; j < 4; ++j) sums[i][j] = fmaf(rows.lanes[i], columns.lanes[j], sums[i][j]);
      }
    }
    __syncthreads();
  }

  for (int i = 0; i < 4; ++i) {
    for (int j = 0; j < 4; ++j)
      shared.sums[slice][4 * row_quad + i][4 * column_quad + j] = sums[i][j];
  }
  __syncthreads();
  const bool along_rows = p.y_column_stride < p.y_row_stride;
#pragma unroll 4
  for (int i = threadIdx.x; i < kTile * kTile; i += kThreads) {
    const int row = along_rows ? i / kTile : i % kTile;
    const int column = along_rows ? i % kTile : i / kTile;
    float sum = 0;
    for (int part = 0; part < kSlices; ++part) sum += shared.sums[part][row][column];
    const int64_t y_row = int64_t{tile_row} * kTile + row;
    const int64_t y_column = int64_t{tile_column} * kTile + column;
    if (y_row < p.a.lines && y_column < p.b.lines) {
      StoreFloats<1>(p.y, y_origin + y_row * p.y_row_stride + y_column * p.y_column_stride, {sum});
    }
  }
}

}  // namespace

auto MatMulKernel(int tile) -> void (*)(MatMulParams) {
  return tile == MatMulParams::kSmallTile ? MatMul<MatMulParams::kSmallTile>
                                          : MatMul<MatMulParams::kLargeTile>;
}

}  // namespace convlane::cuda
