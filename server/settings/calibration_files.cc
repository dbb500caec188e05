#include "server/settings/calibration_files.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <system_error>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "kernels/ops/errors.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLeastPictures = 10;
constexpr size_t kMostPictures = 250;
constexpr size_t kMostEntries = 200'000;

bool IsPicture(const fs::path& file) {
  constexpr std::array<std::string_view, 7> kEndings = {".bmp", ".jpeg", ".jpg", ".png",
                                                        ".tif", ".tiff", ".webp"};
  return !file.filename().string().starts_with('.') &&
         std::ranges::count(kEndings, absl::AsciiStrToLower(file.extension().string())) > 0;
}

}  // namespace

absl::StatusOr<std::vector<fs::path>> ListCalibrationPictures(const fs::path& folder,
                                                              const settings::Model& values,
                                                              FileStamps& files) {
  std::vector<fs::path> all;
  if (values.precision() != settings::Model::INT8) {
    if (values.has_calibration())
      return Invalid("calibration has no effect without precision: INT8");
    return all;
  }
  if (values.calibration().empty()) {
    return Invalid("precision INT8 needs calibration: \"FOLDER\", with pictures like the model's ",
                   "frames. A file that is already quantised needs neither setting");
  }
  ASSIGN_OR_RETURN(const fs::path path, PathInside(folder, "calibration", values.calibration()));
  files.Note(path);
  const std::string subject = "the calibration folder " + Quoted(values.calibration());
  std::error_code error;
  size_t entries = 0;
  for (fs::directory_iterator entry(path, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (++entries > kMostEntries) return Invalid(subject, " has over ", kMostEntries, " files");
    if (IsPicture(entry->path())) all.push_back(entry->path());
  }
  if (error) return Invalid("cannot read ", subject, ": ", error.message());
  if (all.size() < kLeastPictures) {
    return Invalid(subject, " has ", all.size(), " pictures; it needs at least ", kLeastPictures,
                   ", and its subfolders are not read");
  }
  std::ranges::sort(all);
  std::vector<fs::path> spread(std::min(all.size(), kMostPictures));
  for (size_t i = 0; i < spread.size(); ++i) {
    spread[i] = all[i * all.size() / spread.size()];
    files.Note(spread[i]);
  }
  return spread;
}

}  // namespace convlane::models
