#include "kernels/cuda/vision/jpeg_decoder.h"

#include <dlfcn.h>
#include <nvjpeg.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/backend/memory_pool.h"
#include "kernels/cuda/runtime/heap.h"
#include "kernels/cuda/vision/batch_stage.h"

namespace convlane::cuda {
namespace {

constexpr int64_t kPoolBytes = 32 << 20;

void* Library() {
  static void* const library = dlopen("libnvjpeg.so.13", RTLD_NOW | RTLD_LOCAL);
  return library;
}

template <class Function, class... Arguments>
absl::Status Call(Function* function, std::string_view name, Arguments... arguments) {
  if (function == nullptr) return absl::UnavailableError(absl::StrCat("nvJPEG has no ", name));
  const nvjpegStatus_t status = function(arguments...);
  if (status == NVJPEG_STATUS_SUCCESS) return absl::OkStatus();
  cudaGetLastError();
  return absl::UnavailableError(status == NVJPEG_STATUS_ARCH_MISMATCH
                                    ? "this GPU has no JPEG decoder"
                                    : absl::StrCat(name, " gave error ", status));
}

// Calls a function of the library, which is not linked, so that the server starts without it.
#define NVJPEG(name, ...)                                            \
  Call(                                                              \
      [] {                                                           \
        static void* const found = dlsym(Library(), "nvjpeg" #name); \
        return reinterpret_cast<decltype(&nvjpeg##name)>(found);     \
      }(),                                                           \
      "nvjpeg" #name, __VA_ARGS__)

struct Picture {
  std::span<const std::byte> file;
  nvjpegImage_t pixels;
};

// A round takes as long for one picture as for one on each engine, and batches take turns. Two
// threads alternate, so that one sets a batch up while the engines decode the other's.
class Decoder {
 public:
  Decoder() : status_(Start()) {}

  const absl::Status& status() const { return status_; }

  absl::Status Decode(Picture picture) {
    // Otherwise nvJPEG makes this copy, for the whole batch on one thread.
    const Memory pinned = pool_->Take(std::ssize(picture.file));
    if (pinned != nullptr)
      picture.file = {pinned.get(), std::ranges::copy(picture.file, pinned.get()).out};
    return stage_.Run(picture);
  }

 private:
  absl::Status Start() {
    if (Library() == nullptr) {
      return absl::UnavailableError(absl::StrCat("nvJPEG cannot be loaded: ", dlerror()));
    }
    // Without the flag, chroma is repeated, and edges come out tens of levels from libjpeg's.
    RETURN_IF_ERROR(NVJPEG(CreateEx, NVJPEG_BACKEND_HARDWARE, nullptr, nullptr,
                           NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION, &handle_));
    unsigned engines = 0;
    unsigned cores = 0;
    RETURN_IF_ERROR(NVJPEG(GetHardwareDecoderInfo, handle_, &engines, &cores));
    ASSIGN_OR_RETURN(Memory pinned, AllocatePinned(kPoolBytes));
    pool_ = std::make_shared<MemoryPool>(std::move(pinned), kPoolBytes);
    const auto whole_rounds = [round = size_t{std::max(engines * cores, 1U)}](size_t waiting) {
      return waiting >= 2 * round ? 2 * round : std::min(waiting, round);
    };
    for (int thread = 0; thread < 2; ++thread) {
      nvjpegJpegState_t state = nullptr;
      RETURN_IF_ERROR(NVJPEG(JpegStateCreate, handle_, &state));
      RETURN_IF_ERROR(
          stage_.AddThread(whole_rounds, std::bind_front(&Decoder::Queue, this, state)));
    }
    return absl::OkStatus();
  }

  absl::Status Queue(nvjpegJpegState_t state, std::span<const Picture> batch,
                     cudaStream_t stream) const {
    std::vector<const unsigned char*> files;
    std::vector<size_t> sizes;
    std::vector<nvjpegImage_t> pixels;
    for (const Picture& picture : batch) {
      files.push_back(reinterpret_cast<const unsigned char*>(picture.file.data()));
      sizes.push_back(picture.file.size());
      pixels.push_back(picture.pixels);
    }
    // Each time, for that also clears a batch that failed.
    RETURN_IF_ERROR(NVJPEG(DecodeBatchedInitialize, handle_, state, static_cast<int>(batch.size()),
                           1, NVJPEG_OUTPUT_RGBI));
    return NVJPEG(DecodeBatched, handle_, state, files.data(), sizes.data(), pixels.data(), stream);
  }

  nvjpegHandle_t handle_ = nullptr;
  std::shared_ptr<MemoryPool> pool_;
  BatchStage<Picture> stage_;
  const absl::Status status_;  // Last, for Start sets the others.
};

Decoder& TheDecoder() {
  // Never destroyed, for CUDA may shut down first.
  static auto& decoder = *new Decoder();
  return decoder;
}

}  // namespace

absl::Status StartJpegDecoder() { return TheDecoder().status(); }

absl::Status DecodeJpeg(std::span<const std::byte> file, int width, std::byte* rgb) {
  RETURN_IF_ERROR(StartJpegDecoder());
  return TheDecoder().Decode(
      {file, {.channel = {reinterpret_cast<unsigned char*>(rgb)}, .pitch = {size_t{3} * width}}});
}

}  // namespace convlane::cuda
