// Lends pieces of one block of memory: pinned memory, which takes milliseconds to get.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

namespace convlane {

// Thread-safe, and owned by a shared_ptr, which each piece shares.
class MemoryPool : public std::enable_shared_from_this<MemoryPool> {
 public:
  MemoryPool(std::shared_ptr<std::byte> memory, int64_t bytes);

  // The free piece with the lowest address, which is the likeliest to be in a cache. Null if none
  // is large enough.
  std::shared_ptr<std::byte> Take(int64_t bytes);
  // Lets the system have the pages that are not lent. Not for pinned memory, which the GPU has
  // mapped.
  void ReturnFreePages();

 private:
  void GiveBack(int64_t offset, int64_t bytes);

  const std::shared_ptr<std::byte> memory_;
  std::mutex mutex_;
  std::map<int64_t, int64_t> free_;  // Bytes by offset. No two are adjacent.
};

}  // namespace convlane
