#include "kernels/cuda/vision/jpeg_decoder.h"

#include <dlfcn.h>
#include <nvjpeg.h>

#include <algorithm>
#include <mutex>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/cuda/launch.h"

namespace convlane::cuda {
namespace {

// nvJPEG keeps a buffer for each picture of its largest batch.
constexpr size_t kMaxBatch = 16;

absl::Status Check(nvjpegStatus_t status, std::string_view doing) {
  if (status == NVJPEG_STATUS_SUCCESS) return absl::OkStatus();
  cudaGetLastError();
  return absl::UnavailableError(absl::StrCat("nvJPEG error ", status, " while ", doing));
}

// One serves the process: on an H100, batches from several states only take turns.
class Decoder {
 public:
  Decoder() : status_(Start()) {}

  const absl::Status& status() const { return status_; }

  absl::Status Decode(std::span<const JpegJob> jobs) {
    std::vector<const unsigned char*> files;
    std::vector<size_t> sizes;
    std::vector<nvjpegImage_t> images;
    for (const JpegJob& job : jobs) {
      files.push_back(reinterpret_cast<const unsigned char*>(job.file.data()));
      sizes.push_back(job.file.size());
      images.push_back({.channel = {reinterpret_cast<unsigned char*>(job.rgb)},
                        .pitch = {size_t{3} * job.width}});
    }
    const std::scoped_lock lock(mutex_);
    // Each time, for that also clears a batch that failed.
    RETURN_IF_ERROR(
        Check(start_batch_(handle_, state_, static_cast<int>(jobs.size()), 1, NVJPEG_OUTPUT_RGBI),
              "starting a batch"));
    absl::Status status =
        Check(decode_batch_(handle_, state_, files.data(), sizes.data(), images.data(), stream_),
              "decoding");
    status.Update(ToStatus(cudaStreamSynchronize(stream_), "decoding JPEG files"));
    return status;
  }

 private:
  absl::Status Start() {
    void* library = dlopen("libnvjpeg.so.13", RTLD_NOW | RTLD_LOCAL);
    const auto find = [&]<class Function>(Function& function, const char* name) {
      function = reinterpret_cast<Function>(dlsym(library, name));
      return function != nullptr;
    };
    decltype(&nvjpegCreateEx) create = nullptr;
    decltype(&nvjpegJpegStateCreate) create_state = nullptr;
    if (library == nullptr || !find(create, "nvjpegCreateEx") ||
        !find(create_state, "nvjpegJpegStateCreate") ||
        !find(start_batch_, "nvjpegDecodeBatchedInitialize") ||
        !find(decode_batch_, "nvjpegDecodeBatched")) {
      return absl::UnavailableError(absl::StrCat("nvJPEG cannot be loaded: ", dlerror()));
    }
    // Without the flag, chroma is repeated, and edges come out tens of levels from libjpeg's.
    const nvjpegStatus_t created = create(NVJPEG_BACKEND_HARDWARE, nullptr, nullptr,
                                          NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION, &handle_);
    if (created == NVJPEG_STATUS_ARCH_MISMATCH) {
      return absl::UnavailableError("this GPU has no JPEG decoder");
    }
    RETURN_IF_ERROR(Check(created, "starting"));
    RETURN_IF_ERROR(Check(create_state(handle_, &state_), "starting"));
    return ToStatus(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "making a stream");
  }

  decltype(&nvjpegDecodeBatchedInitialize) start_batch_ = nullptr;
  decltype(&nvjpegDecodeBatched) decode_batch_ = nullptr;
  nvjpegHandle_t handle_ = nullptr;
  nvjpegJpegState_t state_ = nullptr;
  cudaStream_t stream_ = nullptr;
  std::mutex mutex_;
  const absl::Status status_;  // Last, for Start sets the others.
};

Decoder& TheDecoder() {
  // Never destroyed, for CUDA may shut down first.
  static auto& decoder = *new Decoder();
  return decoder;
}

}  // namespace

absl::Status StartJpegDecoder() { return TheDecoder().status(); }

absl::Status DecodeJpegs(std::span<const JpegJob> jobs) {
  RETURN_IF_ERROR(StartJpegDecoder());
  for (size_t first = 0; first < jobs.size(); first += kMaxBatch) {
    RETURN_IF_ERROR(
        TheDecoder().Decode(jobs.subspan(first, std::min(kMaxBatch, jobs.size() - first))));
  }
  return absl::OkStatus();
}

}  // namespace convlane::cuda
