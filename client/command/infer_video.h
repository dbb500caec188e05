// `convlane infer` on a video file or a camera.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "client/command/commands.h"
#include "client/files/output_guard.h"
#include "client/library/inference.h"

namespace convlane::command {

// Refuses a model that cannot answer a video's frames.
absl::Status CheckTakesVideo(const client::ModelInfo& model);

// Of the one input in `options`. `request` has no inputs.
absl::Status InferVideo(const ServerOptions& server, const InferOptions& options,
                        const client::InferRequest& request, const client::ModelInfo& model,
                        OutputGuard& guard);

}  // namespace convlane::command
