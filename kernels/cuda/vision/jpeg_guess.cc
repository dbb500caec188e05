#include "kernels/cuda/vision/jpeg_guess.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <span>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "kernels/backend/memory_pool.h"
#include "kernels/cuda/runtime/heap.h"
#include "kernels/cuda/vision/batch_stage.h"

namespace convlane::cuda {
namespace {

constexpr int64_t kPoolBytes = 32 << 20;

using Bytes = std::span<const std::byte>;

struct Scan {
  JpegWalk walk;  // With the GPU's addresses.
  std::array<Bytes, 2> uploads;
};

// While its pool is full, or if it could not start, it leaves the walking to the host.
class Guesser final : public JpegGuesser {
 public:
  Guesser() {
    const absl::Status status = Start();
    LOG_IF(WARNING, !status.ok()) << status.message() << "; the CPU checks JPEG files";
  }

  std::shared_ptr<uint32_t[]> Allocate(size_t words) const override {
    const Memory piece = Take(words * sizeof(uint32_t));
    if (piece == nullptr) return JpegGuesser::Allocate(words);
    return {piece, reinterpret_cast<uint32_t*>(piece.get())};
  }

  void Guess(const JpegWalk& walk) const override {
    const Bytes skips =
        std::as_bytes(std::span(walk.skips, size_t{2} * JpegSkip::kTables * walk.table_size()));
    const Bytes words =
        std::as_bytes(std::span(walk.words, walk.bits / 32 + JpegWalk::kSlackWords));
    const auto stretches = std::as_writable_bytes(std::span(walk.stretches, walk.stretch_count));
    const Memory piece = Take(skips.size() + stretches.size());
    if (piece == nullptr || !IsInPool(words.data())) return;

    std::byte* stretches_copy = std::ranges::copy(skips, piece.get()).out;
    std::ranges::copy(stretches, stretches_copy);
    Scan scan{walk, {words, {piece.get(), skips.size()}}};
    scan.walk.skips = reinterpret_cast<const JpegSkip*>(Twin(piece.get()));
    scan.walk.words = reinterpret_cast<const uint32_t*>(Twin(words.data()));
    // Each is read and written once, so they stay in pinned memory.
    scan.walk.stretches = reinterpret_cast<JpegStretch*>(stretches_copy);
    if (stage_.Run(scan).ok()) std::copy_n(stretches_copy, stretches.size(), stretches.begin());
  }

 private:
  absl::Status Start() {
    ASSIGN_OR_RETURN(pinned_, AllocatePinned(kPoolBytes));
    RETURN_IF_ERROR(ToStatus(cudaMalloc(&twin_, kPoolBytes), "allocating room for JPEG files"));
    const auto batch_size = [](size_t waiting) {
      return std::min(waiting, JpegGuessParams::kMostWalks);
    };
    RETURN_IF_ERROR(stage_.AddThread(batch_size, std::bind_front(&Guesser::Queue, this)));
    pool_ = std::make_shared<MemoryPool>(pinned_, kPoolBytes);
    return absl::OkStatus();
  }

  Memory Take(size_t bytes) const {
    return pool_ != nullptr ? pool_->Take(static_cast<int64_t>(bytes)) : nullptr;
  }

  bool IsInPool(const std::byte* address) const {
    return std::greater_equal()(address, pinned_.get()) &&
           std::less()(address, pinned_.get() + kPoolBytes);
  }

  // The place on the GPU for a byte of the pool.
  std::byte* Twin(const std::byte* pinned) const {
    return static_cast<std::byte*>(twin_) + (pinned - pinned_.get());
  }

  absl::Status Queue(std::span<const Scan> scans, cudaStream_t stream) const {
    JpegGuessParams params;
    for (size_t i = 0; i < scans.size(); ++i) {
      params.walks[i] = scans[i].walk;
      for (const Bytes upload : scans[i].uploads) {
        RETURN_IF_ERROR(ToStatus(cudaMemcpyAsync(Twin(upload.data()), upload.data(), upload.size(),
                                                 cudaMemcpyHostToDevice, stream),
                                 "uploading a JPEG"));
      }
    }
    const Grid grid{.blocks = static_cast<unsigned>(scans.size()), .threads = JpegWalk::kStretches};
    // As on the oldest GPU, where a kernel does not start before the one ahead of it has ended.
    return LaunchKernel(JpegGuessKernel(), grid, params, Target{.capability = 75}, stream);
  }

  Memory pinned_;
  std::shared_ptr<MemoryPool> pool_;
  void* twin_ = nullptr;
  mutable BatchStage<Scan> stage_;
};

}  // namespace

const JpegGuesser& GpuJpegGuesser() {
  // Never destroyed, for CUDA may shut down first.
  static const auto& guesser = *new Guesser();
  return guesser;
}

}  // namespace convlane::cuda
