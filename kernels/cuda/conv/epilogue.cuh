// From a warp's tensor-core sums to the output: bias, residual, activation and stores.
#pragma once

#include "kernels/cuda/conv/elements.cuh"
#include "kernels/cuda/conv/params.h"

namespace convlane::cuda::conv {

// This thread's row in the upper or lower half of a chunk.
__device__ __forceinline__ int RowOf(int half) { return half * 8 + threadIdx.x % 32 / 4; }

// A warp's kSlices x kChunks chunks. In each, a thread holds 8 adjacent channels of two pixels,
// lane / 4 and 8 + lane / 4. wgmma and mma.sync lay their sums out alike, so this serves both.
template <int kSlices, int kChunks>
class WarpTile {
 public:
  using Sums = float[kSlices][kChunks * 16];
  static constexpr uint32_t kAllChunks = ~0U;

  // `place_of(slice, half)` gives the pixel in a slice's row RowOf(half).
  template <class PlaceOf>
  __device__ __forceinline__ WarpTile(const Epilogue& epilogue, const ChannelTile& channels,
                                      PlaceOf place_of)
      : epilogue_(epilogue),
        first_channel_(channels.first_out),
        channel_count_(channels.end_out - channels.first_out) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      places_[row] = place_of(row / 2, row % 2);
      outputs_[row] = HalvesAt(epilogue.output, row);
      room_[row] = places_[row].pixel < 0 ? 0 : channel_count_ - LaneChannel();
    }
  }

  // `bias` is the tile's part of the packed bias, in global or shared memory.
  static __device__ __forceinline__ void Start(Sums& sums, const float* bias) {
#pragma unroll
    for (int i = 0; i < kChunks * 4; ++i) {
      float four[4];
      LoadFour(four, bias + i * 16 + Lane() % 4 * 4, DType::kFloat32);
#pragma unroll
      for (int j = 0; j < kSlices * 4; ++j) sums[j / 4][i * 4 + j % 4] = four[j % 4];
    }
  }

  // Call it before Finish, and early enough for the loads to arrive.
  template <Ending kEnding>
  __device__ __forceinline__ void FetchResidual(uint32_t chunks = kAllChunks) {
    if constexpr (kEnding == Ending::kAddThenClip || kEnding == Ending::kSiluThenAdd) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const uint4* from = HalvesAt(epilogue_.residual, row);
#pragma unroll
        for (int chunk = 0; chunk < kChunks; ++chunk) {
          residual_[chunk][row] = Stored(chunks, chunk, row) ? from[chunk * 4] : uint4{};
        }
      }
    }
  }

  // Stores the chunks whose bits are set. `scatter` is this warp's own kScatterBytes.
  // Ending::kVectors stands for kScattered too.
  template <Ending kEnding, DType kOperands = DType::kFloat16>
  __device__ __forceinline__ void Finish(Sums& sums, float* scatter,
                                         uint32_t chunks = kAllChunks) const {
    using enum Activation::Kind;
    if constexpr (kEnding == Ending::kClip || kEnding == Ending::kAddThenClip) {
      FinishQuick<kEnding, kClip>(sums, chunks);
    } else if constexpr (kEnding == Ending::kSilu || kEnding == Ending::kSiluThenAdd) {
      FinishQuick<kEnding, kSilu>(sums, chunks);
    } else if constexpr (kEnding == Ending::kOtherActivation) {
      VisitOtherActivation(epilogue_.activation.kind, [&]<Activation::Kind kKind>() {
        FinishQuick<kEnding, kKind>(sums, chunks);
      });
    } else {
      FinishEachChunk<kOperands>(sums, scatter, chunks);
    }
  }

  // Finish, choosing the ending at run time. Without `kMayBeSlow` it must be a quick one.
  template <bool kMayBeSlow = true>
  __device__ __forceinline__ void FinishWithoutResidual(Sums& sums, float* scatter) const {
    using enum Ending;
    if (epilogue_.ending == kSilu) return Finish<kSilu>(sums, scatter);
    if (epilogue_.ending == kClip) return Finish<kClip>(sums, scatter);
    Finish<kMayBeSlow ? kVectors : kOtherActivation>(sums, scatter);
  }

  __device__ __forceinline__ Place PlaceOfHalf(int half) const { return places_[half]; }

  // Finish for one slice and an ending before kOtherActivation, which also leaves the results as
  // the left operands of another product, 16 channels each.
  template <Ending kEnding>
  __device__ __forceinline__ void FinishInto(uint32_t (&operands)[kChunks * 2][4], Sums& sums,
                                             bool store) const {
    constexpr bool kClips = kEnding == Ending::kClip || kEnding == Ending::kAddThenClip;
    FinishQuick<kEnding, kClips ? Activation::Kind::kClip : Activation::Kind::kSilu>(
        sums, store ? kAllChunks : 0, [&](int chunk, int row, int pair, uint32_t halves) {
          operands[chunk * 2 + pair / 2][pair % 2 * 2 + row] = halves;
        });
  }

 private:
  struct Discard {
    __device__ __forceinline__ void operator()(int, int, int, uint32_t) const {}
  };

  static constexpr int kRows = kSlices * 2;  // Pixels a thread.

  static __device__ __forceinline__ int Lane() { return threadIdx.x % 32; }
  static __device__ __forceinline__ int LaneChannel() { return threadIdx.x % 4 * 8; }

  static __device__ __forceinline__ float& At(Sums& sums, int row, int chunk, int channel) {
    return sums[row / 2][chunk * 16 + channel / 2 * 4 + row % 2 * 2 + channel % 2];
  }

  __device__ __forceinline__ uint4* HalvesAt(const PixelRows& rows, int row) const {
    const Place place = places_[row];
    return reinterpret_cast<uint4*>(rows.data + place.image * rows.image_bytes +
                                    place.pixel * rows.pixel_bytes +
                                    (first_channel_ + LaneChannel()) * 2);
  }

  __device__ __forceinline__ bool Stored(uint32_t chunks, int chunk, int row) const {
    return (chunks >> chunk & 1) && chunk * kChunkChannels < room_[row];
  }

  static __device__ __forceinline__ uint4 PackEight(const float* v) {
    return {PackHalves(v[0], v[1]), PackHalves(v[2], v[3]), PackHalves(v[4], v[5]),
            PackHalves(v[6], v[7])};
  }

  template <Ending kEnding, Activation::Kind kKind, class Keep = Discard>
  __device__ __forceinline__ void FinishQuick(Sums& sums, uint32_t chunks, Keep keep = {}) const {
    const Activation& activation = epilogue_.activation;
    const __half2 low = __float2half2_rn(activation.alpha);
    const __half2 high = __float2half2_rn(activation.beta);
#pragma unroll
    for (int i = 0; i < kChunks * kRows; ++i) {
      const int chunk = i / kRows;
      const int row = i % kRows;
      const auto* residual = reinterpret_cast<const uint32_t*>(&residual_[chunk][row]);
      uint32_t packed[4];
#pragma unroll
      for (int pair = 0; pair < 4; ++pair) {
        float x = At(sums, row, chunk, 2 * pair);
        float y = At(sums, row, chunk, 2 * pair + 1);
        if constexpr (kKind != Activation::Kind::kClip) {
          x = ActivateOne<kKind, DType::kFloat16>(x, activation),
          y = ActivateOne<kKind, DType::kFloat16>(y, activation);
        }
        if constexpr (kEnding == Ending::kAddThenClip || kEnding == Ending::kSiluThenAdd) {
          const float2 added = UnpackHalves(residual[pair]);
          const float scale = kEnding == Ending::kAddThenClip ? epilogue_.scale : 1;
          x = x * scale + added.x, y = y * scale + added.y;
        }
        __half2 result = __floats2half2_rn(x, y);
        // Rounding keeps order, so clipping can follow it, two values at a time.
        if constexpr (kKind == Activation::Kind::kClip) {
          result = __hmin2_nan(__hmax2_nan(result, low), high);
        }
        packed[pair] = reinterpret_cast<const uint32_t&>(result);
        keep(chunk, row, pair, packed[pair]);
      }
      StoreIf(Stored(chunks, chunk, row), outputs_[row] + chunk * 4, packed);
    }
  }

  // One copy of the long code, fed a chunk at a time.
  template <DType kOperands>
  __device__ __forceinline__ void FinishEachChunk(Sums& sums, float* scatter,
                                                  uint32_t chunks) const {
#pragma unroll 1
    for (int unit = 0; unit < kSlices * kChunks; ++unit) {
      const int chunk = unit % kChunks;
      if (!(chunks >> chunk & 1) || chunk * kChunkChannels >= channel_count_) continue;
      float values[16];
      Place places[2];
#pragma unroll
      for (int candidate = 0; candidate < kSlices * kChunks; ++candidate) {
        if (candidate != unit) continue;
        const int row = candidate / kChunks * 2;
        places[0] = places_[row], places[1] = places_[row + 1];
#pragma unroll
        for (int i = 0; i < 16; ++i) {
          values[i] = At(sums, row + i / 8, candidate % kChunks, i % 8);
          Pin(values[i]);
        }
      }
      FinishAny<kOperands>(values, places, chunk * kChunkChannels, scatter);
    }
  }

  // `values` is [2 pixels, 8 channels] of the chunk that starts `offset` channels into the tile.
  template <DType kOperands>
  __device__ __forceinline__ void FinishAny(float (&values)[16], const Place (&places)[2],
                                            int offset, float* scatter) const {
    const int channel = first_channel_ + offset + LaneChannel();
    const int count = channel_count_ - offset - LaneChannel();
    const auto add_residual_of = [&]<class T>(T) {
      T residual[16];
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const auto* from =
            reinterpret_cast<const T*>(AddressOf(epilogue_.residual, places[i / 8], channel));
        residual[i] = places[i / 8].pixel >= 0 && i % 8 < count ? from[i % 8] : T{};
      }
#pragma unroll
      for (int i = 0; i < 16; ++i) values[i] += static_cast<float>(residual[i]);
    };
    const auto add_residual = [&] {
      epilogue_.residual.dtype == DType::kFloat16 ? add_residual_of(__half{})
                                                  : add_residual_of(float{});
    };
#pragma unroll
    for (float& x : values) x *= epilogue_.scale;
    if (epilogue_.residual_before) add_residual();
    if (kOperands == DType::kFloat16 && epilogue_.activation.kind == Activation::Kind::kSigmoid) {
      // Errs by far less than the FP16 input does. Detectors end with it, on many values.
#pragma unroll
      for (float& x : values) x = __fdividef(1, 1 + __expf(-x));
    } else {
      ActivateAny(values, epilogue_.activation);
    }
    if (epilogue_.residual_after) add_residual();

    const PixelRows& output = epilogue_.output;
    if (epilogue_.ending == Ending::kScattered) return Scatter(values, places, offset, scatter);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      if (places[row].pixel < 0 || count <= 0) continue;
      char* to = AddressOf(output, places[row], channel);
      if (output.dtype == DType::kFloat16) {
        *reinterpret_cast<uint4*>(to) = PackEight(values + row * 8);
      } else {
        StoreFour(to, DType::kFloat32, values + row * 8);
        StoreFour(to + 16, DType::kFloat32, values + row * 8 + 4);
      }
    }
  }

  // Turns the chunk in shared memory so that each store covers one pixel's adjacent channels.
  __device__ __forceinline__ void Scatter(const float (&values)[16], const Place (&places)[2],
                                          int offset, float* scatter) const {
    __syncwarp();
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float* line = scatter + (row * 8 + Lane() / 4) * kScatterPitch;
      StoreFour(line + LaneChannel(), DType::kFloat32, values + row * 8);
      StoreFour(line + LaneChannel() + 4, DType::kFloat32, values + row * 8 + 4);
      // The line's padding carries its address.
      char* to = AddressOf(epilogue_.output, places[row], first_channel_ + offset);
      if (LaneChannel() == 0) {
        *reinterpret_cast<char**>(line + kChunkChannels) = places[row].pixel < 0 ? nullptr : to;
      }
    }
    __syncwarp();
    if (offset + Lane() >= channel_count_) return;
    const auto store_as = [&]<class T>(T) {
#pragma unroll 8
      for (int row = 0; row < kChunkPixels; ++row) {
        const float* line = scatter + row * kScatterPitch;
        T* to = *reinterpret_cast<T* const*>(line + kChunkChannels);
        StoreIf(to != nullptr, to + Lane(), T{line[Lane()]});
      }
    };
    epilogue_.output.dtype == DType::kFloat16 ? store_as(__half{}) : store_as(float{});
  }

  const Epilogue& epilogue_;
  int first_channel_;
  int channel_count_;  // From first_channel_ to the section's end.
  Place places_[kRows];
  uint4* outputs_[kRows];
  int room_[kRows];  // Channels to store, from this thread's first.
  uint4 residual_[kChunks][kRows];
};

// Calls `visit.template operator()<ending>()`, with kVectors for kScattered.
template <class Visitor>
__device__ __forceinline__ void VisitEnding(Ending ending, Visitor visit) {
  using enum Ending;
  if (ending == kSilu) return visit.template operator()<kSilu>();
  if (ending == kClip) return visit.template operator()<kClip>();
  if (ending == kSiluThenAdd) return visit.template operator()<kSiluThenAdd>();
  if (ending == kAddThenClip) return visit.template operator()<kAddThenClip>();
  if (ending == kOtherActivation) return visit.template operator()<kOtherActivation>();
  return visit.template operator()<kVectors>();
}

}  // namespace convlane::cuda::conv
