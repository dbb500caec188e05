#include "server/core/janitor.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <fstream>
#include <utility>

#include "kernels/backend/periodic.h"
#include "server/core/allocator.h"

namespace convlane::core {
namespace {

// Free memory is quick to get back, and a plan is not.
constexpr int kSecondsUntilFreeMemory = 2;
constexpr int kSecondsUntilCaches = 30;
constexpr int kSecondsBetweenBusyChores = 10;
// A client that calls now and then finds its frames' memory still there.
constexpr int64_t kGrowthWorthReturning = 64 << 20;

int64_t ResidentBytes() {
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * getpagesize();
}

}  // namespace

IdlePolicy::Chore IdlePolicy::Next(const Look& look) {
  idle_seconds_ = look.was_busy ? 0 : idle_seconds_ + 1;
  models_changed_ |= look.models_changed;
  least_bytes_ = std::min(least_bytes_, look.resident_bytes);
  ++seconds_since_chore_;
  const bool is_idle = idle_seconds_ >= kSecondsUntilFreeMemory;
  // Again and again, for connections that close later free their buffers then.
  const bool is_long_idle = is_idle && idle_seconds_ % kSecondsUntilCaches == 0;
  const bool has_grown = is_idle && look.resident_bytes - least_bytes_ > kGrowthWorthReturning;
  // Cameras never pause, and their frames have no use for what an old model left free.
  const bool follows_models =
      models_changed_ && (is_idle || seconds_since_chore_ >= kSecondsBetweenBusyChores);
  if (!is_long_idle && !has_grown && !follows_models) return Chore::kNone;
  seconds_since_chore_ = 0;
  models_changed_ = false;
  least_bytes_ = INT64_MAX;
  return is_long_idle ? Chore::kEmptyCachesToo : Chore::kReturnFreeMemory;
}

Janitor::Janitor(Hooks hooks)
    : hooks_(std::move(hooks)), thread_([this](const std::stop_token& stop) { Run(stop); }) {}

void Janitor::Run(const std::stop_token& stop) {
  IdlePolicy policy;
  while (SleepUnlessStopped(std::chrono::seconds(1), stop)) {
    const IdlePolicy::Chore chore = policy.Next({.was_busy = hooks_.was_busy(),
                                                 .models_changed = models_changed_.exchange(false),
                                                 .resident_bytes = ResidentBytes()});
    if (chore == IdlePolicy::Chore::kNone) continue;
    if (chore == IdlePolicy::Chore::kEmptyCachesToo) hooks_.empty_caches();
    hooks_.return_free_memory();
    ReturnFreedMemory();
  }
}

}  // namespace convlane::core
