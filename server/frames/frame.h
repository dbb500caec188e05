// One frame, on its way from a request to the device.
#pragma once

#include <cstdint>

#include "absl/status/status_macros.h"
#include "absl/strings/cord.h"
#include "kernels/backend/device.h"
#include "kernels/ops/vision/frame_row.h"
#include "server/device/transfer.h"

namespace convlane::models {

struct Frame {
  // Queues the upload of its pixels, unless an earlier stage left them on the device.
  absl::Status MakeResident(device::Transfer& transfer) {
    if (resident != nullptr) return absl::OkStatus();
    ASSIGN_OR_RETURN(resident, transfer.Place(data));
    return absl::OkStatus();
  }

  FrameFormat format;  // Of the pixels, also while they are encoded.
  absl::Cord data;
  bool is_encoded = false;
  int64_t decoding_bytes = 0;  // What decoding takes of memory, the pixels included.
  Memory resident;             // Its pixels on the device, for any number of stages.
};

}  // namespace convlane::models
