// Gets one batch's inputs to the device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "kernels/backend/device.h"
#include "kernels/ops/frame_row.h"
#include "server/engine/plan.h"
#include "server/models/gpu_jpeg.h"
#include "server/schedule/transfer.h"

namespace convlane::models {

// One lane's, for all models. A batch calls Begin, any of the next four, and Finish.
class Staging {
 public:
  Staging(Device& device, schedule::Transfer transfer)
      : device_(device), transfer_(std::move(transfer)) {}

  // `placed_bytes` counts each piece for Place as its size rounded up to kBufferAlignment.
  absl::Status Begin(int64_t placed_bytes);

  schedule::Transfer& transfer() { return transfer_; }
  // Puts `data` anywhere in the device's memory. It must last until the batch has run.
  absl::StatusOr<const std::byte*> Place(const absl::Cord& data);
  // The same for the RGB pixels of a `file` that ForGpuDecoder gave, which Finish decodes. If it
  // turns out that it cannot, `status` says why.
  const std::byte* PlaceJpeg(std::span<const std::byte> file, const FrameFormat& format,
                             absl::Status& status);
  // The bytes, at first zero, that Finish uploads to `port`: one port that all the jobs fill in.
  std::span<char> Table(const engine::Plan::Port& port);

  absl::Status Finish();
  double decode_us() const { return decode_us_; }  // Of that call.

 private:
  std::byte* Reserve(int64_t bytes);
  absl::Status DecodeJpegs();

  Device& device_;
  schedule::Transfer transfer_;

  Memory memory_;
  int64_t capacity_ = 0;
  int64_t used_ = 0;

  std::vector<cuda::JpegJob> jpegs_;
  std::vector<absl::Status*> jpeg_statuses_;
  double decode_us_ = 0;

  std::string table_;
  std::byte* table_port_ = nullptr;
};

}  // namespace convlane::models
