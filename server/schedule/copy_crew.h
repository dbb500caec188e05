// Copies a frame on several cores: one alone takes about as long as the GPU does over a network.
#pragma once

#include <atomic>
#include <cstddef>
#include <thread>
#include <vector>

#include "absl/strings/cord.h"

namespace convlane::schedule {

// One thread at a time may use it. That thread copies too, and never waits for a helper to wake.
class CopyCrew {
 public:
  explicit CopyCrew(int helpers);
  ~CopyCrew();

  void Copy(const absl::Cord& from, std::byte* to);

 private:
  void CopyShares();
  void Help();

  const absl::Cord* from_ = nullptr;
  std::byte* to_ = nullptr;
  std::atomic<int> unclaimed_ = 0;  // Shares of the copy. Below 0, the helpers leave.
  std::atomic<int> unfinished_ = 0;
  std::vector<std::jthread> helpers_;
};

}  // namespace convlane::schedule
