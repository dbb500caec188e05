// What a pipeline knows of the answers that it puts together: which outputs hold coordinates, and
// how the answers for several pictures join.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/vision/frame_cut.h"
#include "server/request/request.h"
#include "server/request/signature.h"

namespace convlane::pipelines {

using Outputs = std::vector<models::WireTensor>;

// Joined maps of different sizes are padded, and this gives the rows and columns of each.
inline constexpr std::string_view kMapSizes = "map_sizes";

bool FindsObjects(std::string_view task);
// The output that has a value for each pixel. Empty if the task has none.
std::string_view MapNameOf(std::string_view task);

// What a batch of frames is answered with, from what one frame is.
std::vector<models::TensorSpec> BatchSpecs(std::string_view task,
                                           std::vector<models::TensorSpec> specs);
// Makes the answer for a batch of one frame that for the frame alone.
void DropBatchAxis(std::string_view task, Outputs& answer);

// Takes every coordinate from the cut's pixels to those of the frame that it was cut from.
void MoveToFrame(std::string_view task, const Cut& cut, Outputs& answer);

// Gives the maps of these answers one type: a class map has as few bytes as its own classes need.
void UnifyMapTypes(std::string_view task, std::span<Outputs> answers);
// The answer for all the pictures, from the answer for each as a batch of one. There may be none.
absl::StatusOr<Outputs> Join(std::string_view task, const std::vector<models::TensorSpec>& specs,
                             std::span<Outputs> answers, const models::Reserve& reserve);

}  // namespace convlane::pipelines
