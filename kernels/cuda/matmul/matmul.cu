#include "kernels/cuda/common/elements.cuh"
#include "kernels/cuda/matmul/matmul.h"
#include "kernels/cuda/ptx/matrix.cuh"

namespace convlane::cuda {
namespace {

constexpr int kThreads = MatMulParams::kThreads;
constexpr int kLoadsPerThread = 8;

using Quad = Pack<float, 4>;

// A block's part of the work.
struct Share {
  int tile_row, tile_column;
  int depth;
  int64_t y_origin, a_origin, b_origin;
};

__device__ __forceinline__ Share ShareOf(const MatMulParams& p) {
  const auto [rest, tile_column] = p.b.tiles.Divide(blockIdx.x);
  const auto [matrix, tile_row] = p.a.tiles.Divide(rest);
  const auto [y_origin, a_origin, b_origin] = p.batch.At(matrix);
  const int first = blockIdx.y * p.span;
  return {tile_row,
          tile_column,
          min(p.span, p.depth - first),
          y_origin + int64_t{blockIdx.y} * p.split_stride,
          a_origin + int64_t{first} * p.a.depth_stride,
          b_origin + int64_t{first} * p.b.depth_stride};
}

// Adds up the slices of a tile, and stores it with adjacent threads along y's closer axis.
template <int kSlices, int kTile>
__device__ __forceinline__ void StoreTile(const MatMulParams& p,
                                          const float (&sums)[kSlices][kTile][kTile + 1],
                                          int64_t origin, int tile_row, int tile_column) {
  constexpr int kStep = kThreads / kTile;
  const bool along_rows = p.y_column_stride < p.y_row_stride;
  const int row = along_rows ? threadIdx.x / kTile : threadIdx.x % kTile;
  const int column = along_rows ? threadIdx.x % kTile : threadIdx.x / kTile;
  const int rows_left = p.a.lines - tile_row * kTile - row;
  const int columns_left = p.b.lines - tile_column * kTile - column;
  if (rows_left <= 0 || columns_left <= 0) return;
  const float* from = &sums[0][row][column];
  int64_t to = origin + int64_t{tile_row * kTile + row} * p.y_row_stride +
               int64_t{tile_column * kTile + column} * p.y_column_stride;
#pragma unroll
  for (int i = 0; i < kTile; i += kStep) {
    float sum = from[0];
    for (int slice = 1; slice < kSlices; ++slice) sum += from[slice * kTile * (kTile + 1)];
    if (i < (along_rows ? rows_left : columns_left)) StoreFloats<1>(p.y, to, {sum});
    from += along_rows ? kStep * (kTile + 1) : kStep;
    to += int64_t{kStep} * (along_rows ? p.y_row_stride : p.y_column_stride);
  }
}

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
    const bool along_depth = factor.along_depth();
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

  const auto [tile_row, tile_column, depth, y_origin, a_origin, b_origin] = ShareOf(p);
  Loader a(p.a, a_origin, tile_row);
  Loader b(p.b, b_origin, tile_column);
  const int column_quad = threadIdx.x % kQuads;
  const int row_quad = threadIdx.x / kQuads % kQuads;
  const int slice = threadIdx.x / (kQuads * kQuads);
  float sums[4][4] = {};

  AwaitInputs();
  a.FetchNext(depth);
  b.FetchNext(depth);
#pragma unroll 1
  for (int left = depth; left > 0; left -= Loader::kDepth) {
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
  StoreTile(p, shared.sums, y_origin, tile_row, tile_column);
}

// Moves a factor's 64x64 slabs of FP16 to shared memory, laid out as they are in the operand.
class HalfSlabLoader {
 public:
  static constexpr int kSide = MatMulParams::kLargeTile;
  static constexpr int kPacks = kSide / 8;
  using Slab = uint4[kSide][kPacks + 1];  // The spare pack keeps ldmatrix free of bank conflicts.

  __device__ __forceinline__ HalfSlabLoader(const MatMulParams::Factor& factor, int64_t origin,
                                            int tile)
      : factor_(factor),
        along_depth_(factor.along_depth()),
        lines_left_(factor.lines - tile * kSide),
        slab_(Elements<uint16_t>(factor.array) + origin +
              int64_t{tile} * kSide * factor.line_stride) {}

  // What lies outside the matrix reads as 0.
  __device__ __forceinline__ void FetchNext(int depth_left) {
    const int inner_stride = along_depth_ ? factor_.depth_stride : factor_.line_stride;
    const int outer_stride = along_depth_ ? factor_.line_stride : factor_.depth_stride;
    const int inner = threadIdx.x % kPacks * 8;
    const int inner_left = (along_depth_ ? depth_left : lines_left_) - inner;
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      const int outer = Outer(i);
      const int count = outer < (along_depth_ ? lines_left_ : depth_left) ? inner_left : 0;
      const uint16_t* from =
          PlusBytes(PlusBytes(slab_, 2 * outer, outer_stride), 2 * inner, inner_stride);
      fetched_[i] = {};
      if (factor_.packed && count >= 8) {
        fetched_[i] = *reinterpret_cast<const uint4*>(from);
      } else if (count > 0) {
        uint32_t halves[8] = {};
#pragma unroll
        for (int j = 0; j < 8; ++j, from = PlusBytes(from, 2, inner_stride)) {
          if (j < count) halves[j] = *from;
        }
        const auto pair = [&](int j) { return halves[j] | halves[j + 1] << 16; };
        fetched_[i] = {pair(0), pair(2), pair(4), pair(6)};
      }
    }
    slab_ = PlusBytes(slab_, 2 * kSide, factor_.depth_stride);
  }

  __device__ __forceinline__ void StoreTo(Slab& slab) const {
    for (int i = 0; i < kPerThread; ++i) slab[Outer(i)][threadIdx.x % kPacks] = fetched_[i];
  }

  // 16 lines by 16 of depth, as an MMA's first operand.
  __device__ __forceinline__ void ReadFragment(const Slab& slab, int line, int depth,
                                               uint32_t (&to)[4]) const {
    const int lane = threadIdx.x % 32;
    if (along_depth_) {
      LoadMatrices(to, SharedAddress(&slab[line + lane % 16][depth / 8 + lane / 16]));
    } else {
      LoadMatricesTransposed(
          to, SharedAddress(&slab[depth + lane / 16 * 8 + lane % 8][line / 8 + lane / 8 % 2]));
    }
  }

 private:
  static constexpr int kPerThread = kSide * kPacks / kThreads;

  static __device__ __forceinline__ int Outer(int i) {
    return (threadIdx.x + i * kThreads) / kPacks;
  }

  const MatMulParams::Factor& factor_;
  bool along_depth_;
  int lines_left_;
  const uint16_t* slab_;
  uint4 fetched_[kPerThread];
};

__global__ void __launch_bounds__(kThreads) HalfMatMul(const __grid_constant__ MatMulParams p) {
  constexpr int kSide = HalfSlabLoader::kSide;
  __shared__ union {
    HalfSlabLoader::Slab slabs[2];
    float sums[1][kSide][kSide + 1];
  } shared;

  const auto [tile_row, tile_column, depth, y_origin, a_origin, b_origin] = ShareOf(p);
  HalfSlabLoader a(p.a, a_origin, tile_row);
  HalfSlabLoader b(p.b, b_origin, tile_column);
  const int top = threadIdx.x / 64 * 16;
  const int left = threadIdx.x / 32 % 2 * 32;
  float sums[4][4] = {};  // Four 16x8 results side by side.

  AwaitInputs();
  a.FetchNext(depth);
  b.FetchNext(depth);
#pragma unroll 1
  for (int depth_left = depth; depth_left > 0; depth_left -= kSide) {
    a.StoreTo(shared.slabs[0]);
    b.StoreTo(shared.slabs[1]);
    __syncthreads();
    if (depth_left > kSide) {
      a.FetchNext(depth_left - kSide);
      b.FetchNext(depth_left - kSide);
    }
#pragma unroll
    for (int k = 0; k < kSide; k += 16) {
      uint32_t rows[4];
      a.ReadFragment(shared.slabs[0], top, k, rows);
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        uint32_t columns[4];
        b.ReadFragment(shared.slabs[1], left + 8 * i, k, columns);
        WarpMultiply(sums[i], rows, columns[0], columns[2]);
        WarpMultiply(sums[i + 1], rows, columns[1], columns[3]);
      }
    }
    __syncthreads();
  }

  const int lane = threadIdx.x % 32;
  for (int i = 0; i < 4; ++i) {
    for (int j = 0; j < 4; ++j) {
      shared.sums[0][top + lane / 4 + j / 2 * 8][left + 8 * i + lane % 4 * 2 + j % 2] = sums[i][j];
    }
  }
  __syncthreads();
  StoreTile(p, shared.sums, y_origin, tile_row, tile_column);
}

__global__ void __launch_bounds__(256) Dot(const __grid_constant__ DotParams p) {
  const Item item = ItemOf(p.walk.count);
  auto [y, a, b] = p.walk.At(item.number);

  AwaitInputs();
  if (item.spare) return;
  float sum = 0;
#pragma unroll 4
  for (int k = 0; k < p.depth; ++k, a += p.a_depth_stride, b += p.b_depth_stride) {
    sum = fmaf(Unpack(Fetch<1>(p.a, a), p.a.dtype)[0], Unpack(Fetch<1>(p.b, b), p.b.dtype)[0], sum);
  }
  StoreFloats<1>(p.y, y, {sum});
}

}  // namespace

auto DotKernel() -> void (*)(DotParams) { return Dot; }

auto MatMulKernel(int tile) -> void (*)(MatMulParams) {
  return tile == MatMulParams::kSmallTile ? MatMul<MatMulParams::kSmallTile>
                                          : MatMul<MatMulParams::kLargeTile>;
}

auto HalfMatMulKernel() -> void (*)(MatMulParams) { return HalfMatMul; }

}  // namespace convlane::cuda
