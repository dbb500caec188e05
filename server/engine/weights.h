// Packed constants in a device's memory, shared by the plans that need the same ones.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "kernels/backend/device.h"
#include "kernels/backend/task.h"

namespace convlane::engine {

// The result of one Packing. It keeps what it was made from, to be recognised exactly.
struct Weights {
  std::string format;
  std::vector<Tensor> constants;
  int64_t bytes = 0;
  Memory memory;
};

// Thread-safe. Each model has one for each device. Weights live as long as a plan uses them.
class WeightStore {
 public:
  // The weights of each packing, whose constants are in `buffers`. Packs and uploads those that are
  // new, on several threads.
  absl::StatusOr<std::vector<std::shared_ptr<Weights>>> Get(std::span<const Packing> packings,
                                                            std::span<const Buffer> buffers,
                                                            Device& device, Queue& queue);

  int64_t device_bytes() const;

 private:
  mutable std::mutex mutex_;
  std::unordered_multimap<size_t, std::weak_ptr<Weights>> by_hash_;
};

// Weights for one plan alone, one for each packing.
absl::StatusOr<std::vector<std::shared_ptr<Weights>>> Pack(std::span<const Packing> packings,
                                                           std::span<const Buffer> buffers,
                                                           Device& device, Queue& queue);

// Brings weights that came from Pack up to date with the constants in `buffers`.
absl::Status Repack(std::span<const std::shared_ptr<Weights>> weights,
                    std::span<const Packing> packings, std::span<const Buffer> buffers,
                    Device& device, Queue& queue);

}  // namespace convlane::engine
