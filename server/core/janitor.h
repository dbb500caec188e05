// Returns memory to the system while the server is idle, or after its models change. Otherwise it
// keeps what it has freed, since faulting it in again would slow every frame.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <stop_token>
#include <thread>

namespace convlane::core {

// Decides what is due, from a look at the server each second.
class IdlePolicy {
 public:
  enum class Chore : uint8_t { kNone, kReturnFreeMemory, kEmptyCachesToo };

  struct Look {
    bool was_busy = false;  // Since the last look.
    bool models_changed = false;
    int64_t resident_bytes = 0;
  };

  Chore Next(const Look& look);

 private:
  int64_t idle_seconds_ = 0;
  int64_t seconds_since_chore_ = 0;
  bool models_changed_ = false;
  int64_t least_bytes_ = INT64_MAX;  // Since the last chore.
};

class Janitor {
 public:
  // All are called on the janitor's thread.
  struct Hooks {
    std::function<bool()> was_busy;            // Since the last call.
    std::function<void()> return_free_memory;  // Other than malloc's.
    std::function<void()> empty_caches;
  };

  explicit Janitor(Hooks hooks);

  void NoteModelsChanged() { models_changed_ = true; }

 private:
  void Run(const std::stop_token& stop);

  const Hooks hooks_;
  std::atomic<bool> models_changed_ = false;
  std::jthread thread_;
};

}  // namespace convlane::core
