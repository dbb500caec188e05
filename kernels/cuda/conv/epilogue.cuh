// From a warp's tensor-core sums to the output: bias, residual, activation and stores.
#pragma once

#include "kernels/cuda/conv/elements.cuh"
#include "kernels/cuda/conv/params.h"

namespace convlane::cuda::conv {

// A warp's kSlices x kChunks chunks. In each, a thread holds 8 adjacent channels of two pixels,
// lane / 4 and 8 + lane / 4. wgmma and mma.sync lay their sums out alike, so this serves both.
template <int kSlices, int kChunks>
class WarpTile {
 public:
  using Sums = float[kSlices][kChunks * 16];
  static constexpr uint32_t kAllChunks = ~0U;

  // `place_of(slice, row)` gives the pixel in a slice's row, 0 to 15.
  template <class PlaceOf>
  __device__ __forceinline__ WarpTile(const Epilogue& epilogue, const ChannelTile& channels,
                                      PlaceOf place_of)
      : epilogue_(epilogue),
        first_row_(channels.first_row),
        first_channel_(channels.first_out),
        channel_count_(channels.end_out - channels.first_out) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      places_[row] = place_of(row / 2, row % 2 * 8 + Lane() / 4);
      outputs_[row] = AddressOf(epilogue.output, places_[row], first_channel_ + LaneChannel());
    }
  }

  // Reads only packed constants.
  __device__ __forceinline__ void Start(Sums& sums, bool with_bias) const {
    const float* bias = epilogue_.bias + first_row_ + LaneChannel();
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
#pragma unroll
      for (int i = 0; i < 8; i += 4) {
        float four[4] = {};
        if (with_bias) LoadFour(four, bias + chunk * kChunkChannels + i, false);
#pragma unroll
        for (int j = 0; j < kRows * 4; ++j) At(sums, j / 4, chunk, i + j % 4) = four[j % 4];
      }
    }
  }

  // Call it before Finish, and early enough for the loads to arrive.
  __device__ __forceinline__ void FetchResidual(uint32_t chunks = kAllChunks) {
    if (epilogue_.stores != Stores::kQuick || epilogue_.residual.data == nullptr) return;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const auto* from = reinterpret_cast<const uint4*>(
          AddressOf(epilogue_.residual, places_[row], first_channel_ + LaneChannel()));
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        if ((chunks >> chunk & 1) && Stored(row, chunk)) residual_[chunk][row] = from[chunk * 4];
      }
    }
  }

  // Stores the chunks whose bits are set. `scatter` is this warp's own kScatterBytes.
  template <bool kMayBeQuick = true>
  __device__ __forceinline__ void Finish(Sums& sums, float* scatter,
                                         uint32_t chunks = kAllChunks) const {
    if (kMayBeQuick && epilogue_.stores == Stores::kQuick) {
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        if (Wanted(chunks, chunk)) FinishQuick(sums, chunk);
      }
      return;
    }
    // One copy of the long code, fed a chunk at a time.
#pragma unroll 1
    for (int unit = 0; unit < kSlices * kChunks; ++unit) {
      const int chunk = unit % kChunks;
      if (!Wanted(chunks, chunk)) continue;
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
      FinishAny(values, places, chunk * kChunkChannels, scatter);
    }
  }

  // One chunk of Finish, for Stores::kQuick alone.
  __device__ __forceinline__ void FinishQuick(Sums& sums, int chunk) const {
    float values[kRows * 8];
#pragma unroll
    for (int i = 0; i < kRows * 8; ++i) values[i] = At(sums, i / 8, chunk, i % 8);
    const auto add_residual = [&] {
#pragma unroll
      for (int i = 0; i < kRows * 4; ++i) {
        const uint4& bits = residual_[chunk][i / 4];
        const uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
        const float2 pair = UnpackHalves(words[i % 4]);
        values[2 * i] += pair.x, values[2 * i + 1] += pair.y;
      }
    };
    if (epilogue_.residual_before) add_residual();
    ActivateQuick<true>(values, epilogue_.activation);
    if (epilogue_.residual_after) add_residual();
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const uint4 packed = PackEight(values + row * 8);
      if (Stored(row, chunk)) reinterpret_cast<uint4*>(outputs_[row])[chunk * 4] = packed;
    }
  }

 private:
  static constexpr int kRows = kSlices * 2;  // Pixels a thread.

  static __device__ __forceinline__ int Lane() { return threadIdx.x % 32; }
  static __device__ __forceinline__ int LaneChannel() { return threadIdx.x % 4 * 8; }

  static __device__ __forceinline__ float& At(Sums& sums, int row, int chunk, int channel) {
    return sums[row / 2][chunk * 16 + channel / 2 * 4 + row % 2 * 2 + channel % 2];
  }

  __device__ __forceinline__ bool Wanted(uint32_t chunks, int chunk) const {
    return (chunks >> chunk & 1) && chunk * kChunkChannels < channel_count_;
  }

  __device__ __forceinline__ bool Stored(int row, int chunk) const {
    return places_[row].pixel >= 0 && chunk * kChunkChannels + LaneChannel() < channel_count_;
  }

  static __device__ __forceinline__ uint4 PackEight(const float* v) {
    return {PackHalves(v[0], v[1]), PackHalves(v[2], v[3]), PackHalves(v[4], v[5]),
            PackHalves(v[6], v[7])};
  }

  // `values` is [2 pixels, 8 channels] of the chunk that starts `offset` channels into the tile.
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
      epilogue_.residual.is_half ? add_residual_of(__half{}) : add_residual_of(float{});
    };
    if (epilogue_.residual_before) add_residual();
    ActivateAny(values, epilogue_.activation);
    if (epilogue_.residual_after) add_residual();

    const PixelRows& output = epilogue_.output;
    if (epilogue_.stores == Stores::kScattered) return Scatter(values, places, offset, scatter);
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      if (places[row].pixel < 0 || count <= 0) continue;
      char* to = AddressOf(output, places[row], channel);
      if (output.is_half) {
        *reinterpret_cast<uint4*>(to) = PackEight(values + row * 8);
      } else {
        StoreFour(to, false, values + row * 8);
        StoreFour(to + 16, false, values + row * 8 + 4);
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
      StoreFour(line + LaneChannel(), false, values + row * 8);
      StoreFour(line + LaneChannel() + 4, false, values + row * 8 + 4);
      // The line's padding carries its address.
      char* to = AddressOf(epilogue_.output, places[row], first_channel_ + offset);
      if (LaneChannel() == 0) {
        *reinterpret_cast<char**>(line + kChunkChannels) = places[row].pixel < 0 ? nullptr : to;
      }
    }
    __syncwarp();
    if (offset + Lane() >= channel_count_) return;
#pragma unroll 1
    for (int first = 0; first < kChunkPixels; first += 8) {
      char* to[8];
      float column[8];
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float* line = scatter + (first + i) * kScatterPitch;
        to[i] = *reinterpret_cast<char* const*>(line + kChunkChannels);
        column[i] = line[Lane()];
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (to[i] != nullptr) StoreOne(to[i], Lane(), epilogue_.output.is_half, column[i]);
      }
    }
  }

  const Epilogue& epilogue_;
  int first_row_;
  int first_channel_;
  int channel_count_;  // From first_channel_ to the section's end.
  Place places_[kRows];
  char* outputs_[kRows];
  uint4 residual_[kChunks][kRows] = {};  // Set always, or they would hold registers across tiles.
};

}  // namespace convlane::cuda::conv
