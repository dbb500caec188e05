// Gets one batch's inputs to the device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "kernels/backend/device.h"
#include "server/engine/plan.h"
#include "server/schedule/transfer.h"

namespace convlane::models {

// One lane's, for all models. A batch calls Begin, any of the next three, and Finish.
class Staging {
 public:
  Staging(Device& device, schedule::Transfer transfer)
      : device_(device), transfer_(std::move(transfer)) {}

  // `placed_bytes` counts each piece for Place as its size rounded up to kBufferAlignment.
  absl::Status Begin(int64_t placed_bytes);

  schedule::Transfer& transfer() { return transfer_; }
  // Puts `data` anywhere in the device's memory. It must last until the batch has run.
  absl::StatusOr<const std::byte*> Place(const absl::Cord& data);
  // The bytes, at first zero, that Finish uploads to `port`: one port that all the jobs fill in.
  std::span<char> Table(const engine::Plan::Port& port);

  absl::Status Finish();
  // Once the batch has run: frees what should not wait for the next one.
  void End();

 private:
  Device& device_;
  schedule::Transfer transfer_;

  Memory memory_;
  int64_t capacity_ = 0;
  int64_t used_ = 0;

  std::string table_;
  std::byte* table_port_ = nullptr;
};

}  // namespace convlane::models
