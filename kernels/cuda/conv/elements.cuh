// Loads, stores and activations of a few elements, for every convolution kernel.
#pragma once

#include <cuda_fp16.h>

#include <cstdint>

#include "kernels/cuda/conv/params.h"
#include "kernels/cuda/ptx_matrix.cuh"

namespace convlane::cuda::conv {

// An output pixel. One beyond the output has a negative `pixel`.
struct Place {
  int image;
  int pixel;
};

__device__ __forceinline__ Place PlaceOf(int index, const Geometry& geometry) {
  const auto [image, pixel] = geometry.image_pixels.Divide(index);
  return {image, index < geometry.pixels ? pixel : -1};
}

__device__ __forceinline__ char* AddressOf(const PixelRows& rows, Place place, int channel) {
  return rows.data + place.image * rows.image_bytes + place.pixel * rows.pixel_bytes +
         channel * (rows.is_half ? 2 : 4);
}

// A position in the input, or a tap's distance from a window's corner.
template <int kAxes>
struct Position {
  int at[kAxes];
  int64_t offset;  // In elements.
};

// The corner of an output pixel's window.
template <int kAxes>
__device__ __forceinline__ Position<kAxes> CornerOf(Place place, const Geometry& geometry) {
  Position<kAxes> corner;
  corner.offset = place.image * geometry.image_step;
  int rest = max(place.pixel, 0);
#pragma unroll
  for (int i = 0; i < kAxes; ++i) {
    const Axis& axis = geometry.axes[i];
    const auto [outer, at] = axis.out.Divide(rest);
    rest = outer;
    corner.at[i] = at * axis.stride - axis.pad;
    corner.offset += corner.at[i] * axis.step;
  }
  // No tap brings this back inside, so pixels beyond the output read nothing.
  if (place.pixel < 0) corner.at[0] = INT32_MIN;
  return corner;
}

template <int kAxes>
__device__ __forceinline__ Position<kAxes> ReachOf(int tap, const Geometry& geometry) {
  Position<kAxes> reach;
  reach.offset = 0;
#pragma unroll
  for (int i = 0; i < kAxes; ++i) {
    const Axis& axis = geometry.axes[i];
    const auto [outer, at] = axis.taps.Divide(tap);
    tap = outer;
    reach.at[i] = at * axis.dilation;
    reach.offset += reach.at[i] * axis.step;
  }
  return reach;
}

template <int kAxes>
__device__ __forceinline__ bool IsInside(const Position<kAxes>& corner,
                                         const Position<kAxes>& reach, const Geometry& geometry) {
  bool inside = true;
#pragma unroll
  for (int i = 0; i < kAxes; ++i) {
    inside &= static_cast<unsigned>(corner.at[i] + reach.at[i]) < geometry.axes[i].in;
  }
  return inside;
}

__device__ __forceinline__ uint32_t PackHalves(float low, float high) {
  const __half2 pair = __floats2half2_rn(low, high);
  return reinterpret_cast<const uint32_t&>(pair);
}

__device__ __forceinline__ float2 UnpackHalves(uint32_t bits) {
  return __half22float2(reinterpret_cast<const __half2&>(bits));
}

__device__ __forceinline__ float LoadOne(const void* data, int64_t index, bool is_half) {
  return is_half ? __half2float(static_cast<const __half*>(data)[index])
                 : static_cast<const float*>(data)[index];
}

__device__ __forceinline__ void StoreOne(void* data, int index, bool is_half, float value) {
  if (is_half) {
    static_cast<__half*>(data)[index] = __float2half_rn(value);
  } else {
    static_cast<float*>(data)[index] = value;
  }
}

__device__ __forceinline__ void LoadFour(float (&values)[4], const void* from, bool is_half) {
  if (is_half) {
    const uint2 bits = *static_cast<const uint2*>(from);
    const float2 low = UnpackHalves(bits.x);
    const float2 high = UnpackHalves(bits.y);
    values[0] = low.x, values[1] = low.y, values[2] = high.x, values[3] = high.y;
  } else {
    const float4 four = *static_cast<const float4*>(from);
    values[0] = four.x, values[1] = four.y, values[2] = four.z, values[3] = four.w;
  }
}

__device__ __forceinline__ void StoreFour(void* to, bool is_half, const float* values) {
  if (is_half) {
    *static_cast<uint2*>(to) = {PackHalves(values[0], values[1]), PackHalves(values[2], values[3])};
  } else {
    *static_cast<float4*>(to) = {values[0], values[1], values[2], values[3]};
  }
}

// For a result that is stored as FP16, SiLU and GELU take one special-function operation.
template <Activation::Kind kKind, bool kForHalf>
__device__ __forceinline__ float ActivateOne(float x, const Activation& activation) {
  const float half = 0.5F * x;
  if constexpr (kForHalf && kKind == Activation::Kind::kSilu) {
    return fmaf(half, ApproximateTanh(half), half);
  } else if constexpr (kForHalf && kKind == Activation::Kind::kGelu) {
    // A minimax fit, within 2.6e-5 of the erf form.
    const float square = fminf(x * x, 50);
    const float inner = x * (0.79750788F + square * (0.037005646F - square * 0.00035151682F));
    return fmaf(half, ApproximateTanh(inner), half);
  } else {
    return Activate<kKind>(x, activation.alpha, activation.beta);
  }
}

template <Activation::Kind kKind, bool kForHalf, int kCount>
__device__ __forceinline__ void ActivateEach(float (&values)[kCount],
                                             const Activation& activation) {
#pragma unroll
  for (float& x : values) x = ActivateOne<kKind, kForHalf>(x, activation);
}

template <int kCount>
__device__ __forceinline__ void ActivateAny(float (&values)[kCount], const Activation& activation) {
  VisitActivation(activation.kind, [&]<Activation::Kind kKind>() {
    ActivateEach<kKind, false>(values, activation);
  });
}

// Calls `visit.template operator()<kind>()` for the activations of Ending::kOtherActivation.
template <class Visitor>
__device__ __forceinline__ void VisitOtherActivation(Activation::Kind kind, Visitor visit) {
  using enum Activation::Kind;
  if (kind == kHardSwish) return visit.template operator()<kHardSwish>();
  if (kind == kGelu) return visit.template operator()<kGelu>();
  visit.template operator()<kLeakyRelu>();
}

// Finishes up to four adjacent channels of one pixel, for any epilogue. The bias is in the sums.
__device__ __forceinline__ void FinishFour(float (&sums)[4], Place place, int channel, int count,
                                           const Epilogue& epilogue) {
  const auto add_residual = [&] {
    const char* residual = AddressOf(epilogue.residual, place, channel);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < count) sums[i] += LoadOne(residual, i, epilogue.residual.is_half);
    }
  };
  if (epilogue.residual_before) add_residual();
  ActivateAny(sums, epilogue.activation);
  if (epilogue.residual_after) add_residual();
  char* output = AddressOf(epilogue.output, place, channel);
  if (epilogue.ending != Ending::kScattered)
    return StoreFour(output, epilogue.output.is_half, sums);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i < count) StoreOne(output, i, epilogue.output.is_half, sums[i]);
  }
}

}  // namespace convlane::cuda::conv
