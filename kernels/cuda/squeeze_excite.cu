#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/squeeze_excite.h"

namespace convlane::cuda {
namespace {

using Params = SqueezeExciteParams;
using Quad = Pack<float, 4>;
using Lanes = Floats<kFloatLanes>;

constexpr int kWarp = 32;
constexpr int kWarps = Params::kThreads / kWarp;
constexpr int kPacks = Params::kChunk / kFloatLanes;
constexpr int kInFlight = Params::kPixelsInFlight;
constexpr int kPixelStep = Params::kThreads / kPacks;
static_assert(Params::kChunk == kWarp, "a lane stands for a channel");

// One pack of channels, in every kPixelStep-th pixel of the block's span.
class Pixels {
 public:
  __device__ __forceinline__ explicit Pixels(const Params& p) : p_(p) {
    const int channel = blockIdx.x * Params::kChunk + threadIdx.x % kPacks * kFloatLanes;
    const int pixel = blockIdx.y * p.span + threadIdx.x / kPacks;
    const Strips::Column first{static_cast<int>(blockIdx.z), channel, pixel};
    x_ = OffsetOf(first, 0, p.x_strides);
    y_ = OffsetOf(first, 0, p.y_strides);
    left_ = channel < p.channels ? min(p.span, p.pixels - blockIdx.y * p.span) : 0;
    left_ -= threadIdx.x / kPacks;
  }

  __device__ __forceinline__ void FetchRound() {
#pragma unroll
    for (int i = 0; i < kInFlight; ++i, x_ += int64_t{kPixelStep} * p_.x_strides.pixel) {
      if (i * kPixelStep < left_) fetched_[i] = Fetch<kFloatLanes>(p_.x, x_);
    }
  }

  // Calls `use(values, offset in y)` for the round that was fetched, and for all the rest.
  template <class Use>
  __device__ __forceinline__ void ForEach(Use use) {
    while (left_ > 0) {
#pragma unroll
      for (int i = 0; i < kInFlight; ++i, y_ += int64_t{kPixelStep} * p_.y_strides.pixel) {
        if (i * kPixelStep < left_) use(Unpack(fetched_[i], p_.x.dtype), y_);
      }
      left_ -= Params::kPixelsPerRound;
      if (left_ > 0) FetchRound();
    }
  }

 private:
  const Params& p_;
  int64_t x_, y_;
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

__global__ void __launch_bounds__(Params::kThreads) Squeeze(const __grid_constant__ Params p) {
  __shared__ float warp_sums[kWarps][Params::kChunk];
  const int lane = threadIdx.x % kWarp;
  const int unit = threadIdx.x;
  WarpWeights weights;
  if (unit < p.hidden) {
    weights.Load(p, [&](int i) { return p.HiddenWeight(unit, blockIdx.x * Params::kChunk + i); });
  }
  Pixels pixels(p);
  const float share = 1 / static_cast<float>(p.pixels);
  const int64_t block = (int64_t{blockIdx.z} * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;

  AwaitInputs();
  Lanes sums{};
  pixels.FetchRound();
  pixels.ForEach([&](const Lanes& values, int64_t) {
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
  const float part = weights.Dot(sum * share);
  if (unit < 4 << p.quad_bits) p.parts[(block * 4 << p.quad_bits) + unit] = part;
}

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
  Pixels pixels(p);
  const int part_count = gridDim.x * gridDim.y;
  const int adders = min(min(Params::kThreads >> p.quad_bits, Params::kMaxAdders), part_count);
  const int adder = threadIdx.x >> p.quad_bits;
  const Quad* parts = reinterpret_cast<const Quad*>(p.parts) +
                      (int64_t{blockIdx.z} * part_count << p.quad_bits) + threadIdx.x;

  AwaitInputs();
  Quad sum{};
#pragma unroll 1
  for (int first = 0; adder < adders && first < part_count; first += kPartsInFlight * adders) {
    Quad quads[kPartsInFlight] = {};
#pragma unroll
    for (int i = 0; i < kPartsInFlight; ++i) {
      const int part = first + i * adders;
      if (adder + part < part_count) quads[i] = parts[part << p.quad_bits];
    }
    for (const Quad& quad : quads) {
      for (int j = 0; j < 4; ++j) sum.lanes[j] += quad.lanes[j];
    }
  }
  pixels.FetchRound();  // They arrive while the gates are worked out.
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
  pixels.ForEach([&](Lanes values, int64_t y) {
    for (int i = 0; i < kFloatLanes; ++i) values[i] *= gates[i];
    StoreFloats<kFloatLanes>(p.y, y, values);
  });
}

}  // namespace

auto SqueezeKernel() -> void (*)(SqueezeExciteParams) { return Squeeze; }
auto ExciteKernel() -> void (*)(SqueezeExciteParams) { return Excite; }

}  // namespace convlane::cuda
