#include "kernels/cuda/vision/jpeg_decoder.h"

#include <dlfcn.h>
#include <nvjpeg.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/cuda/owned.h"

namespace convlane::cuda {
namespace {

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
  std::optional<absl::Status> outcome;
};

// A batch takes as long for one picture as for one on each engine, and batches take turns. So a
// thread that finds a slot free decodes the pictures of those that wait, too.
class Decoder {
 public:
  Decoder() : status_(Start()) {}

  const absl::Status& status() const { return status_; }

  absl::Status Decode(Picture picture) {
    std::unique_lock lock(mutex_);
    waiting_.push_back(&picture);
    changed_.wait(lock, [&] {
      return picture.outcome || (!free_.empty() && !waiting_.empty() && waiting_[0] == &picture);
    });
    if (!picture.outcome) DecodeWaiting(lock);
    return picture.outcome.value();
  }

 private:
  struct Slot {
    nvjpegJpegState_t state = nullptr;
    OwnedStream stream;
    OwnedEvent done;
  };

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
    max_batch_ = std::max(engines * cores, 1U);
    for (Slot& slot : slots_) {
      RETURN_IF_ERROR(NVJPEG(JpegStateCreate, handle_, &slot.state));
      // The engines idle while the change to RGB waits behind a network.
      ASSIGN_OR_RETURN(slot.stream, NewStream(/*priority=*/-1));
      ASSIGN_OR_RETURN(slot.done, NewEvent(cudaEventBlockingSync | cudaEventDisableTiming));
      free_.push_back(&slot);
    }
    return absl::OkStatus();
  }

  void DecodeWaiting(std::unique_lock<std::mutex>& lock) {
    Slot* slot = free_.back();
    free_.pop_back();
    const auto end = waiting_.begin() + std::min<ptrdiff_t>(std::ssize(waiting_), max_batch_);
    const std::vector<Picture*> batch(waiting_.begin(), end);
    waiting_.erase(waiting_.begin(), end);
    if (!free_.empty() && !waiting_.empty()) changed_.notify_all();
    lock.unlock();

    absl::Status status = Queue(batch, *slot);
    status.Update(ToStatus(cudaEventRecord(slot->done.get(), slot->stream.get()), "decoding"));
    status.Update(ToStatus(cudaEventSynchronize(slot->done.get()), "decoding JPEG files"));

    lock.lock();
    for (Picture* picture : batch) picture->outcome = status;
    free_.push_back(slot);
    changed_.notify_all();
  }

  absl::Status Queue(std::span<Picture* const> batch, const Slot& slot) const {
    std::vector<const unsigned char*> files;
    std::vector<size_t> sizes;
    std::vector<nvjpegImage_t> pixels;
    for (const Picture* picture : batch) {
      files.push_back(reinterpret_cast<const unsigned char*>(picture->file.data()));
      sizes.push_back(picture->file.size());
      pixels.push_back(picture->pixels);
    }
    // Each time, for that also clears a batch that failed.
    RETURN_IF_ERROR(NVJPEG(DecodeBatchedInitialize, handle_, slot.state,
                           static_cast<int>(batch.size()), 1, NVJPEG_OUTPUT_RGBI));
    return NVJPEG(DecodeBatched, handle_, slot.state, files.data(), sizes.data(), pixels.data(),
                  slot.stream.get());
  }

  nvjpegHandle_t handle_ = nullptr;
  unsigned max_batch_ = 1;
  std::array<Slot, 2> slots_;  // The host sets one batch up while the engines decode the other.

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Slot*> free_;
  std::vector<Picture*> waiting_;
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
