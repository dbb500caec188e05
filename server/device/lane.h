// A lane runs one batch at a time. A GPU has several, so that one batch's copies overlap another's
// computing.
#pragma once

#include <memory>
#include <utility>

#include "kernels/backend/device.h"
#include "server/device/transfer.h"

namespace convlane::device {

// One thread at a time uses it, so what a runner keeps by index needs no lock.
class Lane {
 public:
  Lane(int index, Device& device, std::unique_ptr<Queue> queue)
      : index_(index), queue_(std::move(queue)), transfer_(device, *queue_) {}

  int index() const { return index_; }  // Among its unit's.
  Queue& queue() { return *queue_; }
  Transfer& transfer() { return transfer_; }

 private:
  int index_;
  std::unique_ptr<Queue> queue_;
  Transfer transfer_;
};

}  // namespace convlane::device
