// Addresses and activations of a few elements, for every convolution kernel.
#pragma once

#include <cstdint>

#include "kernels/cuda/common/floats.cuh"
#include "kernels/cuda/conv/params.h"
#include "kernels/cuda/ptx/matrix.cuh"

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
         channel * FloatBytes(rows.dtype);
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

// For a result that is stored as FP16, SiLU and GELU take one special-function operation.
template <Activation::Kind kKind, DType kResult>
__device__ __forceinline__ float ActivateOne(float x, const Activation& activation) {
  const float half = 0.5F * x;
  if constexpr (kResult == DType::kFloat16 && kKind == Activation::Kind::kSilu) {
    return fmaf(half, ApproximateTanh(half), half);
  } else if constexpr (kResult == DType::kFloat16 && kKind == Activation::Kind::kGelu) {
    // A minimax fit, within 2.6e-5 of the erf form.
    const float square = fminf(x * x, 50);
    const float inner = x * (0.79750788F + square * (0.037005646F - square * 0.00035151682F));
    return fmaf(half, ApproximateTanh(inner), half);
  } else {
    return Activate<kKind>(x, activation.alpha, activation.beta);
  }
}

template <Activation::Kind kKind, DType kResult, int kCount>
__device__ __forceinline__ void ActivateEach(float (&values)[kCount],
                                             const Activation& activation) {
#pragma unroll
  for (float& x : values) x = ActivateOne<kKind, kResult>(x, activation);
}

template <int kCount>
__device__ __forceinline__ void ActivateAny(float (&values)[kCount], const Activation& activation) {
  VisitActivation(activation.kind, [&]<Activation::Kind kKind>() {
    ActivateEach<kKind, DType::kFloat32>(values, activation);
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
      if (i < count) sums[i] += LoadOne(residual, i, epilogue.residual.dtype);
    }
  };
  if (epilogue.residual_before) add_residual();
  ActivateAny(sums, epilogue.activation);
  if (epilogue.residual_after) add_residual();
  char* output = AddressOf(epilogue.output, place, channel);
  if (epilogue.ending != Ending::kScattered) return StoreFour(output, epilogue.output.dtype, sums);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i < count) StoreOne(output, i, epilogue.output.dtype, sums[i]);
  }
}

}  // namespace convlane::cuda::conv
