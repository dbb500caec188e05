// The frames in a request's `frame` input.
#pragma once

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/frames/frame.h"
#include "server/request/parameters.h"
#include "server/request/request.h"

namespace convlane::models {

inline constexpr std::string_view kFrameInput = "frame";

struct Frames {
  std::vector<Frame> list;
  bool has_batch_axis = false;
};

// Of a picture file it reads only the header.
absl::StatusOr<Frames> ReadFrames(const WireTensor& input, ParameterReader& parameters,
                                  int max_frames);

// Those that ReadFrames may ask for.
std::vector<ParameterUse> FrameParameters();

}  // namespace convlane::models
