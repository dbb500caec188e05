// What `convlane load` sends of a video file.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "client/command/commands.h"
#include "client/command/load_subject.h"
#include "client/library/inference.h"

namespace convlane::command {

// Each camera plays the file's packets in a loop. Gives nullopt if the server does not decode its
// codec. `request` has no inputs.
absl::StatusOr<std::optional<LoadSubject>> PreparePackets(const ServerOptions& server,
                                                          const LoadOptions& options,
                                                          const client::InferRequest& request,
                                                          const std::filesystem::path& video);

// Its first frames, as upright RGB.
absl::StatusOr<std::vector<client::NamedTensor>> ReadFrames(const std::filesystem::path& video);

// Sends one request on a stream of its own.
absl::Status TryOnStream(const client::Connection& connection, const client::InferRequest& request);

}  // namespace convlane::command
