#include "kernels/backend/memory_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "kernels/ops/arithmetic.h"

namespace convlane {
namespace {

constexpr int64_t kPageBytes = 4096;

}  // namespace

MemoryPool::MemoryPool(std::shared_ptr<std::byte> memory, int64_t bytes)
    : memory_(std::move(memory)), free_{{0, bytes}} {}

std::shared_ptr<std::byte> MemoryPool::Take(int64_t bytes) {
  bytes = RoundUp(bytes, kPageBytes);
  std::unique_lock lock(mutex_);
  const auto found =
      std::ranges::find_if(free_, [&](const auto& piece) { return piece.second >= bytes; });
  if (found == free_.end()) return nullptr;
  const auto [offset, available] = *found;
  free_.erase(found);
  if (available > bytes) free_.emplace(offset + bytes, available - bytes);
  lock.unlock();
  return {memory_.get() + offset, [pool = shared_from_this(), offset, bytes](std::byte* /*piece*/) {
            pool->GiveBack(offset, bytes);
          }};
}

void MemoryPool::ReturnFreePages() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [offset, free_bytes] : free_) {
    void* start = memory_.get() + offset;
    auto bytes = static_cast<size_t>(free_bytes);
    if (std::align(kPageBytes, kPageBytes, start, bytes) == nullptr) continue;
    madvise(start, bytes - bytes % kPageBytes, MADV_DONTNEED);
  }
}

void MemoryPool::GiveBack(int64_t offset, int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (const auto after = free_.extract(offset + bytes)) bytes += after.mapped();
  const auto piece = free_.emplace(offset, bytes).first;
  if (piece == free_.begin()) return;
  if (auto& [before, before_bytes] = *std::prev(piece); before + before_bytes == offset) {
    before_bytes += bytes;
    free_.erase(piece);
  }
}

}  // namespace convlane
