// Reads a model's files as they were at one time, and only if they are whole.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>

#include "absl/status/statusor.h"
#include "server/onnx/model.h"
#include "server/repository/writers.h"
#include "server/settings/files.h"
#include "server/settings/folder.h"
#include "server/settings/settings.h"

namespace convlane::models {

// How a model's files looked at one time.
struct Sighting {
  std::optional<Location> location;  // None if it is gone.
  FileStamps files;

  bool operator==(const Sighting&) const = default;
};

struct Snapshot {
  Sighting seen;  // With every file that was read or missed.
  Settings settings;
  // By version, and never none. A fault of the whole model stands under its highest version.
  std::map<int64_t, absl::StatusOr<onnx::Model>> networks;
  std::filesystem::path unfinished;  // A file that is still being written, if one is.
};

Snapshot ReadSnapshot(const Location& location, Writers& writers);
// Of one ONNX file, as version 1, with the settings that it would be served with.
Snapshot ReadSnapshotOfFile(const std::filesystem::path& file, Writers& writers);

}  // namespace convlane::models
