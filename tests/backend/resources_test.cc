#include "kernels/backend/resources.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <string>

namespace convlane {
namespace {

namespace fs = std::filesystem;

// `files` lie under /sys/fs/cgroup.
ContainerLimits LimitsOf(const std::string& groups,
                         const std::map<std::string, std::string>& files) {
  const fs::path root = fs::path(testing::TempDir()) / ("cgroups-" + std::to_string(getpid()));
  const auto write = [&](const fs::path& path, const std::string& text) {
    fs::create_directories(path.parent_path());
    std::ofstream(path) << text << '\n';
  };
  write(root / "proc/self/cgroup", groups);
  for (const auto& [name, text] : files) write(root / "sys/fs/cgroup" / name, text);
  const ContainerLimits limits = ReadContainerLimits(root);
  fs::remove_all(root);
  return limits;
}

TEST(ContainerLimits, OfAPod) {
  const ContainerLimits limits =
      LimitsOf("0::/", {{"cpu.max", "200000 100000"}, {"memory.max", "4294967296"}});
  EXPECT_EQ(limits.cores, 2);
  EXPECT_EQ(limits.memory_bytes, int64_t{4} << 30);
}

TEST(ContainerLimits, PartOfACoreCountsAsOne) {
  EXPECT_EQ(LimitsOf("0::/", {{"cpu.max", "25000 100000"}}).cores, 1);
  EXPECT_EQ(LimitsOf("0::/", {{"cpu.max", "250000 100000"}}).cores, 3);
}

TEST(ContainerLimits, TheTightestGroupAboveCounts) {
  const ContainerLimits limits = LimitsOf("0::/pods/a:b/c", {{"pods/cpu.max", "800000 100000"},
                                                             {"pods/a:b/cpu.max", "30000 10000"},
                                                             {"pods/a:b/c/cpu.max", "max 100000"},
                                                             {"pods/other/cpu.max", "1 1"},
                                                             {"pods/memory.max", "1000"},
                                                             {"pods/a:b/c/memory.max", "2000"}});
  EXPECT_EQ(limits.cores, 3);
  EXPECT_EQ(limits.memory_bytes, 1000);
}

TEST(ContainerLimits, OfVersion1WithTheGroupMountedAtTheTop) {
  const ContainerLimits limits = LimitsOf("5:memory:/docker/f00\n4:cpuacct,cpu:/docker/f00\n0::/",
                                          {{"cpu/cpu.cfs_quota_us", "400000"},
                                           {"cpu/cpu.cfs_period_us", "100000"},
                                           {"memory/memory.limit_in_bytes", "5000"}});
  EXPECT_EQ(limits.cores, 4);
  EXPECT_EQ(limits.memory_bytes, 5000);
}

TEST(ContainerLimits, AreAbsentElsewhere) {
  for (const ContainerLimits& limits : {
           LimitsOf("", {}),
           LimitsOf("0::/", {{"cpu.max", "max 100000"}, {"memory.max", "max"}}),
           LimitsOf("1:cpu:/", {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100"}}),
       }) {
    EXPECT_EQ(limits.cores, ContainerLimits().cores);
    EXPECT_EQ(limits.memory_bytes, ContainerLimits().memory_bytes);
  }
}

}  // namespace
}  // namespace convlane
