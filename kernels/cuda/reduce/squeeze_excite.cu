#include "kernels/cuda/common/elements.cuh"
#include "kernels/cuda/common/warp.cuh"
#include "kernels/cuda/reduce/squeeze_excite.h"

namespace convlane::cuda {
namespace {

using Params = SqueezeExciteParams;
using Quad = Pack<float, 4>;
using Lanes = Floats<kFloatLanes>;

constexpr int kWarps = Params::kThreads / kWarp;
constexpr int kPacks = Params::kChunk / kFloatLanes;
constexpr int kInFlight = Params::kPixelsInFlight;
constexpr int kPixelStep = Params::kThreads / kPacks;
static_assert(Params::kChunk == kWarp, "a lane stands for a channel");

// A pack of channels, in every kPixelStep-th pixel of the block's span.
template <class T>
class Pixels {
 public:
  __device__ __forceinline__ explicit Pixels(const Params& p)
      : x_step_(kPixelStep * int64_t{p.x_strides.pixel}),
        y_step_(kPixelStep * int64_t{p.y_strides.pixel}) {
    const int channel = blockIdx.x * Params::kChunk + threadIdx.x % kPacks * kFloatLanes;
    const int pixel = blockIdx.y * p.span + threadIdx.x / kPacks;
    const Strips::Column first{static_cast<int>(blockIdx.z), channel, pixel};
    x_ = Elements<T>(p.x) + OffsetOf(first, 0, p.x_strides);
    y_ = Elements<T>(p.y) + OffsetOf(first, 0, p.y_strides);
    left_ = channel < p.channels ? min(p.span, p.pixels - blockIdx.y * p.span) : 0;
    left_ -= threadIdx.x / kPacks;
  }

  __device__ __forceinline__ void FetchRound() {
#pragma unroll
    for (int i = 0; i < kInFlight; ++i, x_ += x_step_) {
      fetched_[i] = {};
      if (i * kPixelStep < left_) fetched_[i] = Fetch<kFloatLanes>({x_, kDType}, 0);
    }
  }

  // Calls `use(values, their place in y)` for the round that was fetched, and for all the rest.
  template <class Use>
  __device__ __forceinline__ void ForEach(Use use) {
    while (true) {
#pragma unroll
      for (int i = 0; i < kInFlight; ++i, y_ += y_step_) {
        if (i * kPixelStep < left_) use(Unpack(fetched_[i], kDType), Array{y_, kDType});
      }
      left_ -= Params::kPixelsPerRound;
      if (left_ <= 0) return;
      FetchRound();
    }
  }

 private:
  static constexpr DType kDType = std::is_same_v<T, float> ? DType::kFloat32 : DType::kFloat16;

  int64_t x_step_, y_step_;
  T* x_;
  T* y_;
  int left_;
  Fetched<kFloatLanes> fetched_[kInFlight];
};

// A thread's weights for the 32 values that a warp's lanes hold.
class WarpWeights {
 public:
  template <class IndexOf>
  __device__ __forceinline__ void Load(const Params& p, IndexOf index_of) {
#pragma unroll
    for (int i = 0; i < kWarp / 4; ++i) {
      quads_[i] = *reinterpret_cast<const Quad*>(p.constants + index_of(4 * i));
    }
  }

  __device__ __forceinline__ float Dot(float own_value) const {
    float sums[4] = {};
#pragma unroll
    for (int i = 0; i < kWarp; ++i) {
      sums[i % 4] += quads_[i / 4].lanes[i % 4] * __shfl_sync(~0U, own_value, i);
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }

 private:
  Quad quads_[kWarp / 4];
};

template <class T>
__global__ void __launch_bounds__(Params::kThreads) Squeeze(const __grid_constant__ Params p) {
  __shared__ float warp_sums[kWarps][Params::kChunk];
  const int lane = threadIdx.x % kWarp;
  const int unit = threadIdx.x;
  WarpWeights weights;
  if (unit < p.hidden) {
    weights.Load(p, [&](int i) { return p.HiddenWeight(unit, blockIdx.x * Params::kChunk + i); });
  }
  Pixels<T> pixels(p);

  const int64_t block = (int64_t{blockIdx.z} * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;

  AwaitInputs();
  Lanes sums{};
  pixels.FetchRound();
  pixels.ForEach([&](const Lanes& values, const Array&) {
    for (int i = 0; i < kFloatLanes; ++i) sums[i] += values[i];
  });
  // Each exchange halves a thread's channels, until it has the warp's sum for one.
#pragma unroll
  for (int half = kFloatLanes / 2; half >= 1; half /= 2) {
    const bool upper = (lane & half * kPacks) != 0;
#pragma unroll
    for (int i = 0; i < half; ++i) {
      const float given = upper ? sums[i] : sums[half + i];
      sums[i] = (upper ? sums[half + i] : sums[i]) + __shfl_xor_sync(~0U, given, half * kPacks);
    }
  }
  warp_sums[threadIdx.x / kWarp][lane % kPacks * kFloatLanes + lane / kPacks] = sums[0];
  __syncthreads();

  if (unit >= p.hidden) return;
  float sum = 0;
  for (int warp = 0; warp < kWarps; ++warp) sum += warp_sums[warp][lane];
  const float part = weights.Dot(sum * p.pixel_share);
  if (unit < 4 << p.quad_bits) p.parts[(block * 4 << p.quad_bits) + unit] = part;
}

template <class T>
__global__ void __launch_bounds__(Params::kThreads, 2) Excite(const __grid_constant__ Params p) {
  constexpr int kPartsInFlight = 8;
  __shared__ Quad added[Params::kThreads];  // [adder][quad]
  __shared__ float warp_sums[kWarps][Params::kChunk];
  const int lane = threadIdx.x % kWarp;
  const int unit = threadIdx.x;
  const int channel = blockIdx.x * Params::kChunk + lane;
  WarpWeights weights;
  float hidden = 0;
  if (unit < p.hidden) {
    weights.Load(p, [&](int i) { return p.GateWeight(channel, unit - lane + i); });
    hidden = p.constants[p.HiddenBias(unit)];
  }
  float gate = p.constants[p.GateBias(channel)];
  Pixels<T> pixels(p);
  const int part_count = gridDim.x * gridDim.y;
  const int adders = min(min(Params::kThreads >> p.quad_bits, Params::kMaxAdders), part_count);
  const int adder = threadIdx.x >> p.quad_bits;
  const Quad* parts = reinterpret_cast<const Quad*>(p.parts) +
                      (int64_t{blockIdx.z} * part_count << p.quad_bits) + threadIdx.x;
  int parts_left = adder < adders ? part_count - adder : 0;

  AwaitInputs();
  pixels.FetchRound();  // They arrive while the gates are worked out.
  Quad sum{};
#pragma unroll 1
  do {
    Quad quads[kPartsInFlight] = {};
#pragma unroll
    for (Quad& quad : quads) {
      if (parts_left > 0) quad = *parts;
      parts_left -= adders;
      parts += adders << p.quad_bits;
    }
    for (const Quad& quad : quads) {
      for (int j = 0; j < 4; ++j) sum.lanes[j] += quad.lanes[j];
    }
  } while (parts_left > 0);
  added[threadIdx.x] = sum;
  __syncthreads();

  if (unit < p.hidden) {
    if (unit < 4 << p.quad_bits) {
#pragma unroll 4
      for (int i = 0; i < adders; ++i)
        hidden += added[(i << p.quad_bits) + unit / 4].lanes[unit % 4];
    }
    warp_sums[threadIdx.x / kWarp][lane] = weights.Dot(Activate(hidden, p.hidden_activation));
  }
  __syncthreads();

  for (int warp = 0; warp < kWarps; ++warp) {
    if (warp * kWarp < p.hidden) gate += warp_sums[warp][lane];
  }
  gate = Activate(gate, p.gate_activation);
  Lanes gates;
  for (int i = 0; i < kFloatLanes; ++i)
    gates[i] = __shfl_sync(~0U, gate, lane % kPacks * kFloatLanes + i);
  pixels.ForEach([&](Lanes values, const Array& y) {
    for (int i = 0; i < kFloatLanes; ++i) values[i] *= gates[i];
    StoreFloats<kFloatLanes>(y, 0, values);
  });
}

}  // namespace

auto SqueezeKernel(DType dtype) -> void (*)(SqueezeExciteParams) {
  return dtype == DType::kFloat16 ? Squeeze<__half> : Squeeze<float>;
}

auto ExciteKernel(DType dtype) -> void (*)(SqueezeExciteParams) {
  return dtype == DType::kFloat16 ? Excite<__half> : Excite<float>;
}

}  // namespace convlane::cuda
