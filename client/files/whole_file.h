// Writes a file whole or not at all.
#pragma once

#include <cstddef>
#include <filesystem>
#include <initializer_list>
#include <span>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace convlane {

// The absolute path at which writing to `path` puts a file: after every link, dangling ones too.
absl::StatusOr<std::filesystem::path> TargetOf(const std::filesystem::path& path);

// Writes beside the target and then renames, so that a failure leaves what was there. A file that
// is replaced keeps its permissions. Devices, pipes and the standard output are written directly.
absl::Status WriteWholeFile(const std::filesystem::path& path,
                            std::initializer_list<std::span<const std::byte>> parts);
// The same, for a library that opens its own file. `write` gets the path to write to.
absl::Status WriteWholeFile(const std::filesystem::path& path,
                            absl::FunctionRef<absl::Status(const std::filesystem::path&)> write);

}  // namespace convlane
