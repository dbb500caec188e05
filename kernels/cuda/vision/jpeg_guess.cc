#include "kernels/cuda/vision/jpeg_guess.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <span>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "kernels/backend/memory_pool.h"
#include "kernels/cuda/heap.h"
#include "kernels/cuda/vision/batch_stage.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::cuda {
namespace {

constexpr int64_t kPoolBytes = 16 << 20;
constexpr int64_t kMostScanBytes = kPoolBytes / 2;

struct Scan {
  JpegWalk walk;  // With the GPU's addresses.
  std::span<const std::byte> upload;
};

class Guesser {
 public:
  Guesser() : status_(Start()) {}

  absl::Status Guess(const JpegWalk& walk) {
    RETURN_IF_ERROR(status_);
    const auto skips =
        std::as_bytes(std::span(walk.skips, size_t{2} * JpegSkip::kTables * walk.table_size()));
    const auto words = std::as_bytes(std::span(walk.words, walk.bits / 32 + JpegWalk::kSlackWords));
    const auto stretches = std::as_writable_bytes(std::span(walk.stretches, walk.stretch_count));
    const auto bytes = static_cast<int64_t>(skips.size() + words.size() + stretches.size());
    const Memory piece = bytes <= kMostScanBytes ? pool_->Take(bytes) : nullptr;
    if (piece == nullptr) return absl::OkStatus();

    std::byte* words_copy = std::ranges::copy(skips, piece.get()).out;
    std::byte* stretches_copy = std::ranges::copy(words, words_copy).out;
    std::ranges::copy(stretches, stretches_copy);
    Scan scan{walk, {piece.get(), stretches_copy}};
    scan.walk.skips = reinterpret_cast<const JpegSkip*>(Twin(piece.get()));
    scan.walk.words = reinterpret_cast<const uint32_t*>(Twin(words_copy));
    // Each is read and written once, so they stay in pinned memory.
    scan.walk.stretches = reinterpret_cast<JpegStretch*>(stretches_copy);
    RETURN_IF_ERROR(stage_.Run(scan));
    std::copy_n(stretches_copy, stretches.size(), stretches.begin());
    return absl::OkStatus();
  }

 private:
  absl::Status Start() {
    ASSIGN_OR_RETURN(pinned_, AllocatePinned(kPoolBytes));
    pool_ = std::make_shared<MemoryPool>(pinned_, kPoolBytes);
    RETURN_IF_ERROR(ToStatus(cudaMalloc(&twin_, kPoolBytes), "allocating room for JPEG files"));
    return stage_.AddThread(
        [](size_t waiting) { return std::min(waiting, JpegGuessParams::kMostWalks); },
        std::bind_front(&Guesser::Queue, this));
  }

  // The place on the GPU for a byte of the pool.
  std::byte* Twin(const std::byte* pinned) const {
    return static_cast<std::byte*>(twin_) + (pinned - pinned_.get());
  }

  absl::Status Queue(std::span<const Scan> scans, cudaStream_t stream) const {
    JpegGuessParams params;
    for (size_t i = 0; i < scans.size(); ++i) {
      const auto& [walk, upload] = scans[i];
      params.walks[i] = walk;
      RETURN_IF_ERROR(ToStatus(cudaMemcpyAsync(Twin(upload.data()), upload.data(), upload.size(),
                                               cudaMemcpyHostToDevice, stream),
                               "uploading a JPEG"));
    }
    const Grid grid{.blocks = static_cast<unsigned>(scans.size()), .threads = JpegWalk::kStretches};
    // As on the oldest GPU, where a kernel does not start before the one ahead of it has ended.
    return LaunchKernel(JpegGuessKernel(), grid, params, Target{.capability = 75}, stream);
  }

  Memory pinned_;
  std::shared_ptr<MemoryPool> pool_;
  void* twin_ = nullptr;
  BatchStage<Scan> stage_;
  const absl::Status status_;  // Last, for Start sets the others.
};

}  // namespace

void GuessJpegStretches(const JpegWalk& walk) {
  // Never destroyed, for CUDA may shut down first.
  static auto& guesser = *new Guesser();
  const absl::Status status = guesser.Guess(walk);
  LOG_IF_EVERY_N_SEC(WARNING, !status.ok(), 60) << status.message() << "; the CPU checks JPEGs";
}

}  // namespace convlane::cuda
