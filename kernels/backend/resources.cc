#include "kernels/backend/resources.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "kernels/ops/arithmetic.h"

namespace convlane {
namespace {

namespace fs = std::filesystem;

// 0 for what is missing or is "max".
std::array<int64_t, 2> NumbersIn(const fs::path& file) {
  std::array<int64_t, 2> numbers = {};
  std::ifstream(file) >> numbers[0] >> numbers[1];
  return numbers;
}

void Tighten(ContainerLimits& limits, const fs::path& group) {
  const auto first_in = [&](const char* file) { return NumbersIn(group / file)[0]; };
  for (const auto [quota, period] :
       {NumbersIn(group / "cpu.max"),
        std::array{first_in("cpu.cfs_quota_us"), first_in("cpu.cfs_period_us")}}) {
    if (quota > 0 && period > 0) limits.cores = std::min(limits.cores, CeilDiv(quota, period));
  }
  for (const int64_t bytes : {first_in("memory.max"), first_in("memory.limit_in_bytes")}) {
    if (bytes > 0) limits.memory_bytes = std::min(limits.memory_bytes, bytes);
  }
}

}  // namespace

ContainerLimits ReadContainerLimits(const fs::path& root) {
  ContainerLimits limits;
  std::ifstream groups(root / "proc/self/cgroup");
  // Each line is ID:CONTROLLERS:PATH. Version 2 names no controllers.
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    for (const std::string_view controller : absl::StrSplit(fields[1], ',')) {
      // A container may have its own group mounted at the top, and then none of the path exists.
      fs::path group = root / "sys/fs/cgroup" / controller;
      Tighten(limits, group);
      for (const fs::path& name : fs::path(fields[2]).relative_path())
        Tighten(limits, group /= name);
    }
  }
  return limits;
}

int UsableCores() {
  static const int kCores = [] {
    std::array<cpu_set_t, 8> allowed = {};  // One set ends at 1,024 cores, and Linux at 8,192.
    sched_getaffinity(getpid(), sizeof allowed, allowed.data());
    return static_cast<int>(std::clamp<int64_t>(CPU_COUNT_S(sizeof allowed, allowed.data()), 1,
                                                ReadContainerLimits().cores));
  }();
  return kCores;
}

int64_t UsableMemoryBytes() {
  return std::min(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
                  ReadContainerLimits().memory_bytes);
}

}  // namespace convlane
