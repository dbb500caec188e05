#include "media/nvjpeg/decoder.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "kernels/backend/memory_pool.h"
#include "kernels/cuda/runtime/owned.h"
#include "kernels/ops/arithmetic.h"
#include "kernels/ops/program.h"
#include "media/nvjpeg/guess.h"
#include "media/nvjpeg/library.h"
#include "media/picture/picture.h"

namespace convlane::nvjpeg {
namespace {

using cuda::ToStatus;

constexpr int64_t kPoolBytes = 64 << 20;
// About a round's time. A file whose guesses are worse must not hold up the rest of its batch.
constexpr int kMostWalkedBits = 4 << 20;

void DestroyHandle(nvjpegHandle_t handle) { NVJPEG(Destroy, handle).IgnoreError(); }
void DestroyState(nvjpegJpegState_t state) { NVJPEG(JpegStateDestroy, state).IgnoreError(); }

bool IsWorthIt(const PictureInfo& info, size_t file_bytes) {
  // The host is quicker with a small picture, and nvJPEG never gives back a large one's memory.
  constexpr int kLeastSide = 128;
  constexpr int kMostSide = 16384;  // The hardware's. A refusal would cost a whole round.
  constexpr int64_t kMostPixels = int64_t{4096} * 2304;
  constexpr size_t kMostBytes = 16 << 20;
  return info.format == PictureFormat::kJpeg && info.orientation == 1 &&
         std::min(info.width, info.height) >= kLeastSide &&
         std::max(info.width, info.height) <= kMostSide && info.pixels() <= kMostPixels &&
         file_bytes <= kMostBytes;
}

absl::Status Copy(std::byte* to, std::span<const std::byte> from, cudaStream_t stream) {
  return ToStatus(cudaMemcpyAsync(to, from.data(), from.size(), cudaMemcpyDefault, stream),
                  "copying a JPEG's codes");
}

// Pinned copies for one batch. Pictures that wait have none, or a backlog would empty the pool and
// slow down the very batches that could end it.
class PinnedCopies {
 public:
  explicit PinnedCopies(MemoryPool& pool) : pool_(pool) {}

  // `bytes` themselves if the pool is full.
  template <class Byte>
  std::span<Byte> Of(std::span<Byte> bytes) {
    std::byte* copy = held_.emplace_back(pool_.Take(std::ssize(bytes))).get();
    if (copy == nullptr) return bytes;
    return {copy, std::ranges::copy(bytes, copy).out};
  }

 private:
  MemoryPool& pool_;
  std::vector<Memory> held_;
};

struct Lane {
  // Even if queueing failed, for part of the work may be queued.
  absl::Status Await(absl::Status queued) const {
    queued.Update(ToStatus(cuda::SleepUntilIdle(stream.get(), idle.get()), "decoding JPEGs"));
    return queued;
  }

  cuda::OwnedStream stream;
  cuda::OwnedEvent idle;
  cuda::Owned<nvjpegJpegState_t, DestroyState> state;
};

class HardwareDecoder final : public Decoder {
 public:
  explicit HardwareDecoder(Device& gpu) : gpu_(gpu) {}

  absl::Status Open(int lanes) {
    if (Library() == nullptr) {
      return absl::UnavailableError(absl::StrCat("nvJPEG cannot be loaded: ", dlerror()));
    }
    // Without the flag, chroma is repeated, and edges come out tens of levels from libjpeg's.
    nvjpegHandle_t handle = nullptr;
    RETURN_IF_ERROR(NVJPEG(CreateEx, NVJPEG_BACKEND_HARDWARE, nullptr, nullptr,
                           NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION, &handle));
    handle_.reset(handle);
    unsigned engines = 0;
    unsigned cores = 0;
    RETURN_IF_ERROR(NVJPEG(GetHardwareDecoderInfo, handle, &engines, &cores));
    pictures_per_round_ = static_cast<int>(std::max(engines * cores, 1U));
    ASSIGN_OR_RETURN(Memory pinned, gpu_.AllocatePinned(kPoolBytes));
    pool_ = std::make_shared<MemoryPool>(std::move(pinned), kPoolBytes);
    lanes_.resize(lanes);
    for (Lane& lane : lanes_) {
      // Ahead of the networks, which are what waits for this work.
      ASSIGN_OR_RETURN(lane.stream, cuda::NewStream(/*priority=*/-1));
      ASSIGN_OR_RETURN(lane.idle, cuda::NewEvent(cuda::kForSleeping));
      nvjpegJpegState_t state = nullptr;
      RETURN_IF_ERROR(NVJPEG(JpegStateCreate, handle, &state));
      lane.state.reset(state);
    }
    return absl::OkStatus();
  }

  int pictures_per_round() const override { return pictures_per_round_; }

  std::optional<Picture> Read(std::span<const std::byte> file) const override {
    const absl::StatusOr<PictureInfo> info = ReadPictureInfo(file);
    if (!info.ok() || !IsWorthIt(*info, file.size())) return std::nullopt;
    std::optional<BaselineJpeg> jpeg = ReadBaselineJpeg(file);
    std::vector<std::byte> completed;
    if (!jpeg) {
      completed = WithStandardTables(file);  // Refused at once if it had tables of its own.
      jpeg = ReadBaselineJpeg(completed);
    }
    if (!jpeg) return std::nullopt;
    return Picture{info->width, info->height, std::move(completed), *std::move(jpeg)};
  }

  absl::Status Decode(std::span<Picture* const> pictures, int lane) override {
    cudaSetDevice(0);  // nvJPEG fails on a thread that has no context yet.
    RETURN_IF_ERROR(GuessCodes(pictures, lanes_[lane]));
    std::vector<Picture*> intact;
    std::vector<Memory> pixels;
    for (Picture* picture : pictures) {
      if (!picture->jpeg.codes.HoldsItsUnits(kMostWalkedBits)) continue;
      absl::StatusOr<Memory> rgb = gpu_.Allocate(int64_t{3} * picture->width * picture->height);
      if (!rgb.ok()) continue;
      intact.push_back(picture);
      pixels.push_back(*std::move(rgb));
    }
    if (intact.empty()) return absl::OkStatus();
    PinnedCopies pinned(*pool_);
    RETURN_IF_ERROR(lanes_[lane].Await(QueueDecoding(intact, pixels, pinned, lanes_[lane])));
    for (size_t i = 0; i < intact.size(); ++i) intact[i]->rgb = std::move(pixels[i]);
    return absl::OkStatus();
  }

 private:
  static int64_t RoomFor(const Picture& picture) {
    return RoundUp(std::ssize(picture.jpeg.codes.block()), kBufferAlignment);
  }

  absl::Status GuessCodes(std::span<Picture* const> pictures, const Lane& lane) {
    while (!pictures.empty()) {
      const auto some = pictures.first(std::min(pictures.size(), GuessParams::kMostWalks));
      pictures = pictures.subspan(some.size());
      int64_t bytes = 0;
      PinnedCopies pinned(*pool_);
      std::vector<std::span<std::byte>> blocks;
      for (const Picture* picture : some) {
        bytes += RoomFor(*picture);
        blocks.push_back(pinned.Of(picture->jpeg.codes.block()));
      }
      ASSIGN_OR_RETURN(const Memory room, gpu_.Allocate(bytes));
      RETURN_IF_ERROR(lane.Await(QueueGuesses(some, blocks, room.get(), lane.stream.get())));
      for (size_t i = 0; i < some.size(); ++i) {
        const std::span<JpegStretch> stretches = some[i]->jpeg.codes.stretches();
        std::memmove(stretches.data(), blocks[i].data(), stretches.size_bytes());
      }
    }
    return absl::OkStatus();
  }

  static absl::Status QueueGuesses(std::span<Picture* const> pictures,
                                   std::span<const std::span<std::byte>> blocks, std::byte* room,
                                   cudaStream_t stream) {
    GuessParams params;
    for (size_t i = 0; i < pictures.size(); room += RoomFor(*pictures[i++])) {
      params.walks[i] = pictures[i]->jpeg.codes.WalkAt(room);
      RETURN_IF_ERROR(Copy(room, blocks[i], stream));
    }
    const cuda::Grid grid{.blocks = static_cast<unsigned>(pictures.size()),
                          .threads = JpegWalk::kStretches};
    // As on the oldest GPU, where a kernel does not start before the one ahead of it has ended.
    RETURN_IF_ERROR(LaunchKernel(GuessKernel(), grid, params, {.capability = 75}, stream));
    for (size_t i = 0; i < pictures.size(); ++i) {
      const JpegWalk& walk = params.walks[i];
      RETURN_IF_ERROR(Copy(blocks[i].data(),
                           std::as_bytes(std::span(walk.stretches, walk.stretch_count)), stream));
    }
    return absl::OkStatus();
  }

  absl::Status QueueDecoding(std::span<Picture* const> pictures, std::span<const Memory> pixels,
                             PinnedCopies& pinned, const Lane& lane) const {
    std::vector<const unsigned char*> files;
    std::vector<size_t> sizes;
    std::vector<nvjpegImage_t> images;
    for (size_t i = 0; i < pictures.size(); ++i) {
      // Otherwise nvJPEG makes a pinned copy of its own, which is slower.
      const std::span<const std::byte> file = pinned.Of(pictures[i]->jpeg.file);
      files.push_back(reinterpret_cast<const unsigned char*>(file.data()));
      sizes.push_back(file.size());
      images.push_back({.channel = {reinterpret_cast<unsigned char*>(pixels[i].get())},
                        .pitch = {size_t{3} * pictures[i]->width}});
    }
    // Each time, for that also clears a batch that failed.
    RETURN_IF_ERROR(NVJPEG(DecodeBatchedInitialize, handle_.get(), lane.state.get(),
                           static_cast<int>(pictures.size()), 1, NVJPEG_OUTPUT_RGBI));
    return NVJPEG(DecodeBatched, handle_.get(), lane.state.get(), files.data(), sizes.data(),
                  images.data(), lane.stream.get());
  }

  Device& gpu_;
  cuda::Owned<nvjpegHandle_t, DestroyHandle> handle_;
  int pictures_per_round_ = 1;
  std::shared_ptr<MemoryPool> pool_;
  std::vector<Lane> lanes_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Decoder>> Decoder::Start(Device& gpu, int lanes) {
  auto decoder = std::make_unique<HardwareDecoder>(gpu);
  RETURN_IF_ERROR(decoder->Open(lanes));
  return decoder;
}

}  // namespace convlane::nvjpeg
