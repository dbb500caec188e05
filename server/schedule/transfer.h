// Moves a request's bytes to a device, and its results back, with one copy on the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "kernels/backend/device.h"
#include "server/schedule/copy_crew.h"

namespace convlane::schedule {

// A little pinned memory for one queue. Bytes of any number pass through it in pieces, so that the
// host copies one piece while the device transfers another.
class Transfer {
 public:
  static absl::StatusOr<Transfer> Make(Device& device, Queue& queue);

  // Queues the upload of `from`, which is no longer needed on return.
  absl::Status Upload(const absl::Cord& from, std::byte* to);
  // Waits for the work queued so far, then fills `to`.
  absl::Status Download(const std::byte* from, std::span<std::byte> to);

 private:
  Transfer(Queue& queue, Memory pinned, int helpers)
      : queue_(&queue), crew_(std::make_unique<CopyCrew>(helpers)), pinned_(std::move(pinned)) {}

  Queue* queue_;
  std::unique_ptr<CopyCrew> crew_;
  Memory pinned_;     // Null on the host.
  int64_t used_ = 0;  // By uploads that may not have finished.
};

}  // namespace convlane::schedule
