// Moves a request's bytes to a device, and its results back, with at most one copy on the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "kernels/backend/device.h"
#include "kernels/backend/memory_pool.h"
#include "kernels/backend/thread_pool.h"

namespace convlane::device {

// For one queue. The device reads what is pinned where it lies. Other bytes, of any number, pass
// through a little pinned memory in pieces: the host copies one while the device transfers another.
class Transfer {
 public:
  struct Result {
    const std::byte* from;
    std::span<std::byte> to;
  };

  Transfer(Device& device, Queue& queue) : device_(device), queue_(queue) {}

  // Queues the upload of `from`. The caller need not keep it.
  absl::Status Upload(const absl::Cord& from, std::byte* to);
  // Likewise, to memory of its own, which any lane may read once this queue has been waited for.
  absl::StatusOr<Memory> Place(const absl::Cord& from);
  // Waits for the work queued so far, and fills each `to`. Small results share one wait, and those
  // that are adjacent on the device share one copy.
  absl::Status Download(std::span<const Result> results);

 private:
  // Takes its memory and threads, which a lane that is never used does without.
  absl::Status Open();
  absl::StatusOr<Memory> Allocate(int64_t bytes);
  absl::Status UploadCopy(const absl::Cord& from, std::byte* to);
  absl::Status QueueDownloads(std::span<const Result> parts, std::byte* piece);
  absl::Status Wait();

  Device& device_;
  Queue& queue_;
  std::optional<ThreadPool> helpers_;
  Memory pinned_;  // Null on the host.

  // What Place lends, since the device's own allocator takes microseconds, or stalls every lane.
  std::shared_ptr<MemoryPool> frames_;
  int64_t frames_bytes_ = 0;

  // What uploads that may not have finished read.
  int64_t used_ = 0;  // Of `pinned_`.
  std::vector<absl::Cord> sources_;
};

}  // namespace convlane::device
