// A segmenter's reply.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/library/inference.h"

namespace convlane::client {

struct ClassMap {
  Tensor classes;  // UINT8 or INT32 [height, width], after the frames' axis if the request had one.
  // The part of the frame that the map covers: x1, y1, x2, y2 in the frame's pixels.
  std::array<float, 4> region = {};
  std::vector<std::string> labels;  // By class. Empty if the model has none.
};

absl::StatusOr<ClassMap> ReadClassMap(const InferReply& reply);

}  // namespace convlane::client
