// Puts a model's inputs where a server on this machine reads them in place.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/status/statusor.h"
#include "client/library/client.h"
#include "client/library/wire.h"

namespace convlane::client {

// Thread-safe.
class SharedMemory {
 public:
  explicit SharedMemory(Client client) : client_(std::move(client)) {}
  ~SharedMemory();  // Unregisters its regions.

  // Copies the inputs into a region, which is not used again while the slices exist.
  absl::StatusOr<Slices> Encode(const InferRequest& request);
  // Whether a call failed because the server no longer knows a region: it has restarted, or was
  // told to forget them all. If so, this forgets them too.
  bool ForgetIfLost(const absl::Status& failure);

 private:
  class Region;

  absl::StatusOr<std::shared_ptr<Region>> Take(size_t bytes);

  const Client client_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Region>> regions_;  // One is free if nothing else holds it.
};

}  // namespace convlane::client
