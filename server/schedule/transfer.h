// Moves a request's bytes to a device, and its results back, with at most one copy on the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "kernels/backend/device.h"
#include "server/schedule/copy_crew.h"

namespace convlane::schedule {

// For one queue. The device reads what is pinned where it lies. Other bytes, of any number, pass
// through a little pinned memory in pieces: the host copies one while the device transfers another.
class Transfer {
 public:
  static absl::StatusOr<Transfer> Make(Device& device, Queue& queue);

  // Queues the upload of `from`. The caller need not keep it.
  absl::Status Upload(const absl::Cord& from, std::byte* to);
  // Waits for the work queued so far, then fills `to`.
  absl::Status Download(const std::byte* from, std::span<std::byte> to);

 private:
  Transfer(Device& device, Queue& queue, Memory pinned, int helpers)
      : device_(&device),
        queue_(&queue),
        crew_(std::make_unique<CopyCrew>(helpers)),
        pinned_(std::move(pinned)) {}

  absl::Status UploadCopy(const absl::Cord& from, std::byte* to);
  absl::Status Wait();

  Device* device_;
  Queue* queue_;
  std::unique_ptr<CopyCrew> crew_;
  Memory pinned_;  // Null on the host.

  // What uploads that may not have finished read.
  int64_t used_ = 0;  // Of `pinned_`.
  std::vector<absl::Cord> sources_;
};

}  // namespace convlane::schedule
