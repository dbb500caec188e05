// Results, drawn on the frame that they came from.
#pragma once

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "client/library/inference.h"

namespace convlane::command {

// A copy of the request's one frame, as UINT8 [height, width, 3].
absl::StatusOr<Tensor> FrameAsRgb(const client::InferRequest& request);

// Of a request that the server has accepted. Empty if it names none.
std::vector<client::Box> RegionsOf(const client::InferRequest& request);

// Draws answers of any kind on their frame, which is UINT8 [height, width, 3]. `regions` are those
// of the request, if it named any. Any thread may call it.
absl::Status DrawAnswers(const client::Answers& answers, const Tensor& rgb,
                         std::span<const client::Box> regions = {});

}  // namespace convlane::command
