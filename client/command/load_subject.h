// What `convlane load` sends.
#pragma once

#include <filesystem>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "client/command/commands.h"
#include "client/load/workload.h"

namespace convlane::command {

struct LoadSubject {
  std::string name;     // The model's, or the operations'.
  std::string payload;  // The first input.
  load::Workload workload;
};

// Also sends the first request once, so that a mistake is reported at once, and in full.
absl::StatusOr<LoadSubject> PrepareLoad(const ServerOptions& server, const LoadOptions& options,
                                        std::span<const std::filesystem::path> paths);

}  // namespace convlane::command
