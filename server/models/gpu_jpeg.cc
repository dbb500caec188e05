#include "server/models/gpu_jpeg.h"

#include <algorithm>
#include <vector>

#include "absl/log/log.h"
#include "kernels/cuda/vision/jpeg_decoder.h"
#include "kernels/cuda/vision/jpeg_guess.h"
#include "media/picture/jpeg_scan.h"
#include "media/picture/picture.h"

namespace convlane::models {

#ifdef CONVLANE_CUDA

namespace {

bool HasDecoder() {
  const absl::Status status = cuda::StartJpegDecoder();
  if (status.ok()) return true;
  LOG_FIRST_N(INFO, 1) << "JPEG frames are decoded on the CPU: " << status.message();
  return false;
}

}  // namespace

std::string_view StartJpegDecoding(const Device& device) {
  return !device.is_host() && HasDecoder() ? "nvjpeg" : "cpu";
}

Memory DecodeOnGpu(std::span<const std::byte> file, Device& gpu) {
  // The host is quicker with a small picture, and nvJPEG never gives back a large one's memory.
  constexpr int kLeastSide = 128;
  constexpr int kMostSide = 16384;  // The hardware's. A refusal would cost a whole round.
  constexpr int64_t kMostPixels = int64_t{4096} * 2304;
  constexpr size_t kMostBytes = 16 << 20;
  const absl::StatusOr<PictureInfo> info = ReadPictureInfo(file);
  if (!info.ok() || info->format != PictureFormat::kJpeg || info->orientation != 1 ||
      std::min(info->width, info->height) < kLeastSide ||
      std::max(info->width, info->height) > kMostSide || info->pixels() > kMostPixels ||
      file.size() > kMostBytes) {
    return nullptr;
  }
  if (!HasDecoder()) return nullptr;
  auto intact = IntactBaselineJpeg(file, cuda::GpuJpegGuesser());
  std::vector<std::byte> completed;
  if (!intact) {
    completed = WithStandardTables(file);  // Refused at once if it had tables of its own.
    intact = IntactBaselineJpeg(completed, cuda::GpuJpegGuesser());
  }
  if (!intact) return nullptr;

  const absl::StatusOr<Memory> rgb = gpu.Allocate(3 * info->pixels());
  const absl::Status status =
      rgb.ok() ? cuda::DecodeJpeg(*intact, info->width, rgb->get()) : rgb.status();
  if (status.ok()) return *rgb;
  LOG_EVERY_N_SEC(WARNING, 60) << status.message() << "; the CPU decodes that frame";
  return nullptr;
}

#else

std::string_view StartJpegDecoding(const Device& /*device*/) { return "cpu"; }

Memory DecodeOnGpu(std::span<const std::byte> /*file*/, Device& /*gpu*/) { return nullptr; }

#endif

}  // namespace convlane::models
