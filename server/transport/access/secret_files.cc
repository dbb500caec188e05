#include "server/transport/access/secret_files.h"

#include <fstream>
#include <sstream>
#include <system_error>
#include <utility>

#include "text/quoted.h"

namespace convlane::transport {
namespace {

std::string ReadSecret(const std::filesystem::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path).rdbuf();
  return std::string(SecretIn(contents.view()));
}

}  // namespace

SecretFiles::SecretFiles(std::vector<std::filesystem::path> paths) : paths_(std::move(paths)) {
  for (const std::filesystem::path& path : paths_) {
    std::error_code ignored;
    piped_.push_back(is_other(path, ignored) ? std::optional(ReadSecret(path)) : std::nullopt);
  }
  last_seen_ = texts_ = Read();
}

bool SecretFiles::Look() {
  const Texts seen = Read();
  if (std::exchange(last_seen_, seen) != seen) return false;
  return std::exchange(texts_, seen) != seen;
}

SecretFiles::Texts SecretFiles::Read() const {
  std::vector<std::string> texts;
  for (size_t file = 0; file < paths_.size(); ++file) {
    const std::optional<std::string>& piped = piped_[file];
    if (texts.emplace_back(piped ? *piped : ReadSecret(paths_[file])).empty()) {
      return Invalid("'", paths_[file].string(), "' is empty or cannot be read");
    }
  }
  return texts;
}

}  // namespace convlane::transport
