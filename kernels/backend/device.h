// Where buffers live and work runs: a GPU, or the host.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace convlane {

// Bytes aligned to kBufferAlignment, freed with their last owner.
using Memory = std::shared_ptr<std::byte>;

// A cudaStream_t on a GPU; unused on the host.
using StreamHandle = void*;

// One piece of a recording. `run` queues the work on a GPU, and does it on the host.
struct Launch {
  std::function<absl::Status(StreamHandle)> run;
  std::vector<int> after;  // Earlier launches that must finish first.
};

// Launches at fixed addresses, ready to repeat: a CUDA graph on a GPU.
class Recording {
 public:
  virtual ~Recording() = default;
};

// Work that runs in order; queues run beside one another. One thread at a time may use a queue.
// What was queued, and its memory, must live until Wait returns.
class Queue {
 public:
  static constexpr int kMarks = 4;

  virtual ~Queue() = default;

  // Between any two of host, pinned and device memory.
  virtual absl::Status Copy(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  virtual absl::StatusOr<std::unique_ptr<Recording>> Record(std::vector<Launch> launches) = 0;
  // Takes a recording made on any queue of the same device.
  virtual absl::Status Replay(const Recording& recording) = 0;
  // Notes the time at which the work queued so far ends, as mark 0 to kMarks - 1.
  virtual absl::Status Mark(int mark) = 0;
  virtual absl::Status Wait() = 0;
  virtual absl::StatusOr<double> MicrosBetween(int first_mark, int second_mark) = 0;  // After Wait.
};

// Thread-safe. Running out of memory is RESOURCE_EXHAUSTED, and leaves the device usable.
class Device {
 public:
  struct MemoryUse {
    int64_t used_bytes = 0;
    int64_t total_bytes = 0;
  };

  virtual ~Device() = default;

  virtual std::string name() const = 0;  // "NVIDIA H100 80GB HBM3"
  // Whether this device's memory is the host's, so that nothing needs uploading.
  virtual bool is_host() const = 0;
  virtual absl::StatusOr<MemoryUse> memory_use() const = 0;

  virtual absl::StatusOr<Memory> Allocate(int64_t bytes) = 0;
  // Host memory that queues copy from and to without blocking.
  virtual absl::StatusOr<Memory> AllocatePinned(int64_t bytes) = 0;
  virtual bool IsPinned(const void* /*address*/) const { return false; }
  virtual absl::StatusOr<std::unique_ptr<Queue>> NewQueue() = 0;
};

}  // namespace convlane
