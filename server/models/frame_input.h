// The frames in a request's `frame` input.
#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "kernels/backend/device.h"
#include "kernels/ops/vision/frame_row.h"
#include "server/models/parameters.h"
#include "server/models/request.h"

namespace convlane::models {

inline constexpr std::string_view kFrameInput = "frame";

struct Frame {
  FrameFormat format;  // Of the pixels, also while they are encoded.
  absl::Cord data;
  bool is_encoded = false;
  int64_t decoding_bytes = 0;  // What that takes of memory, the pixels included.
  Memory on_gpu;               // In the place of `data`, once the GPU has decoded that.
};

struct Frames {
  std::vector<Frame> list;
  bool has_batch_axis = false;
};

// Of a picture file it reads only the header.
absl::StatusOr<Frames> ReadFrames(const WireTensor& input, ParameterReader& parameters,
                                  int max_frames);

// Turns a frame that is encoded into its pixels, on `device` if it can do that, and refuses
// samples that have more than the format's bits.
bool NeedsDecoding(const Frame& frame);
absl::Status Decode(Frame& frame, Device& device);

}  // namespace convlane::models
