#pragma once

#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/settings.pb.h"
#include "server/settings/files.h"

namespace convlane::models {

// The pictures that `calibration` names within `folder`, in the order of their names; of many, an
// even spread. None unless the precision is INT8. Notes them and their folder in `files`.
absl::StatusOr<std::vector<std::filesystem::path>> ListCalibrationPictures(
    const std::filesystem::path& folder, const settings::Model& values, FileStamps& files);

}  // namespace convlane::models
