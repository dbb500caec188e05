// One request's way through a pipeline. Its frames are decoded and uploaded once.
#pragma once

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/pipelines/pipeline.h"

namespace convlane::pipelines {

// Besides a second model's own outputs: the objects that it ran on, and for each of its detector's
// pictures whether a bound left any out.
inline constexpr std::string_view kChosenObjects = "objects";
inline constexpr std::string_view kCutShort = "cut";

absl::StatusOr<std::unique_ptr<models::InferJob>> NewPipelineJob(
    std::shared_ptr<const Pipeline> pipeline, models::Request request);

}  // namespace convlane::pipelines
