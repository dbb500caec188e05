// How much of the machine this process may use. A container sees all of its node's cores and
// memory, but is paused past its share of the one and killed past its share of the other.
#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>

namespace convlane {

struct ContainerLimits {
  int64_t cores = std::numeric_limits<int64_t>::max();  // The CPU quota, rounded up.
  int64_t memory_bytes = std::numeric_limits<int64_t>::max();
};

// The tightest limits of this process's control groups (version 1 or 2) and those above them.
// `root` holds proc/ and sys/.
ContainerLimits ReadContainerLimits(const std::filesystem::path& root = "/");

// For sizing thread pools: the cores that the process may run on, within its quota. Read once.
int UsableCores();
// The machine's memory, within the container's limit.
int64_t UsableMemoryBytes();

}  // namespace convlane
