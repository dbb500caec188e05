#include "client/files/output_guard.h"

#include <sys/stat.h>

#include "absl/status/status_macros.h"
#include "client/files/whole_file.h"
#include "kernels/ops/errors.h"

namespace convlane {

namespace fs = std::filesystem;

void OutputGuard::Protect(const fs::path& input) {
  const std::scoped_lock lock(mutex_);
  if (struct stat file{}; stat(input.c_str(), &file) == 0) {
    inputs_.emplace(FileId(file.st_dev, file.st_ino), input);
  }
}

absl::Status OutputGuard::Claim(const fs::path& output, const std::string& owner) {
  const std::scoped_lock lock(mutex_);
  // Resolved first, for "new/../in.png" names an input only once that folder has been made.
  ASSIGN_OR_RETURN(const fs::path target, TargetOf(output));
  if (struct stat file{}; stat(output.c_str(), &file) == 0 || stat(target.c_str(), &file) == 0) {
    if (!S_ISREG(file.st_mode)) return absl::OkStatus();
    if (const auto input = inputs_.find({file.st_dev, file.st_ino}); input != inputs_.end()) {
      return Invalid(input->second.string(), " is an input, and the result ", output.string(),
                     " would replace it; save the result elsewhere");
    }
  }
  const std::string& first = owners_.emplace(target, owner).first->second;
  if (first == owner) return absl::OkStatus();
  return Invalid("both ", first, " and ", owner, " would be saved as ", output.string());
}

}  // namespace convlane
