#include "server/models/gpu_jpeg.h"

#include "absl/log/log.h"
#include "kernels/picture/jpeg_scan.h"
#include "kernels/picture/picture.h"

namespace convlane::models {

#ifdef CONVLANE_CUDA

std::optional<std::span<const std::byte>> ForGpuDecoder(std::span<const std::byte> file) {
  // The host is quicker with a small picture, and nvJPEG never gives back a large one's memory.
  constexpr int kLeastSide = 128;
  constexpr int64_t kMostPixels = int64_t{4096} * 2304;
  const absl::StatusOr<PictureInfo> info = ReadPictureInfo(file);
  if (!info.ok() || info->format != PictureFormat::kJpeg || info->orientation != 1 ||
      info->width < kLeastSide || info->height < kLeastSide || info->pixels() > kMostPixels) {
    return std::nullopt;
  }
  if (const absl::Status status = cuda::StartJpegDecoder(); !status.ok()) {
    LOG_FIRST_N(INFO, 1) << "JPEG frames are decoded on the CPU: " << status.message();
    return std::nullopt;
  }
  return IntactBaselineJpeg(file);
}

absl::Status DecodeOnGpu(std::span<const cuda::JpegJob> jobs) { return cuda::DecodeJpegs(jobs); }

#else

std::optional<std::span<const std::byte>> ForGpuDecoder(std::span<const std::byte> /*file*/) {
  return std::nullopt;
}

absl::Status DecodeOnGpu(std::span<const cuda::JpegJob> /*jobs*/) {
  return absl::UnavailableError("this build has no CUDA");
}

#endif

}  // namespace convlane::models
