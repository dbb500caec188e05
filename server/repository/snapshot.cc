#include "server/repository/snapshot.h"

#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"

namespace convlane::models {
namespace {

namespace fs = std::filesystem;
using Versions = std::map<int64_t, fs::path>;

class SnapshotReader {
 public:
  using Selector = absl::FunctionRef<absl::StatusOr<Versions>(const Settings&)>;

  explicit SnapshotReader(Writers& writers) : writers_(writers) {}

  Snapshot Read(const Location& location, Selector select) && {
    snapshot_.seen.location = location;
    if (const absl::Status status = ReadAll(location, select); !status.ok()) {
      snapshot_.networks = {{location.highest_version(), status}};
    }
    return std::move(snapshot_);
  }

 private:
  absl::Status ReadAll(const Location& location, Selector select) {
    RETURN_IF_ERROR(location.problem);
    FileStamps& files = snapshot_.seen.files;
    absl::StatusOr<Settings> settings = ReadSettings(location, files);
    for (const fs::path& file : files.paths()) RETURN_IF_ERROR(CheckIsWhole(file));
    ASSIGN_OR_RETURN(snapshot_.settings, std::move(settings));
    ASSIGN_OR_RETURN(const Versions versions, select(snapshot_.settings));
    for (const auto& [version, file] : versions) snapshot_.networks[version] = ReadNetwork(file);
    // A file that changed meanwhile may not belong with the others.
    if (files.Retaken() == files) return absl::OkStatus();
    return absl::AbortedError("its files changed while they were read");
  }

  absl::StatusOr<onnx::Model> ReadNetwork(const fs::path& file) {
    RETURN_IF_ERROR(CheckIsWhole(file));
    RETURN_IF_ERROR(CheckLink(file));
    absl::Status data;
    absl::StatusOr<onnx::Model> model =
        onnx::Model::Load(file, [&](const fs::path& path) { data.Update(CheckIsWhole(path)); });
    RETURN_IF_ERROR(data);
    return model;
  }

  // Stamps it first, so that a writer who comes after the check is noticed too.
  absl::Status CheckIsWhole(const fs::path& file) {
    snapshot_.seen.files.Note(file);
    absl::Status status = writers_.Check(file);
    if (absl::IsUnavailable(status)) snapshot_.unfinished = file;
    return status;
  }

  Writers& writers_;
  Snapshot snapshot_;
};

}  // namespace

Snapshot ReadSnapshot(const Location& location, Writers& writers) {
  return SnapshotReader(writers).Read(
      location, [&](const Settings& settings) { return SelectVersions(location, settings); });
}

Snapshot ReadSnapshotOfFile(const fs::path& file, Writers& writers) {
  const Location location = LocationOfFile(file);
  return SnapshotReader(writers).Read(location, [&](const Settings&) { return location.versions; });
}

}  // namespace convlane::models
