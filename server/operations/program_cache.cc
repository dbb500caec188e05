#include "server/operations/program_cache.h"

#include <algorithm>
#include <utility>

namespace convlane::operations {
namespace {

constexpr size_t kMaxRecent = 128;
constexpr int64_t kMaxRecentBytes = int64_t{128} << 20;  // Of weights, as they came.

}  // namespace

std::shared_ptr<CompiledList> ProgramCache::Find(const std::string& key,
                                                 const Operations& operations) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(recent_, [&](const Recent& recent) {
    return recent.key == key && recent.operations == operations;
  });
  if (found == recent_.end()) return nullptr;
  recent_.splice(recent_.begin(), recent_, found);
  return found->compiled;
}

void ProgramCache::ShareWithRecent(Operations& operations) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(recent_, operations, &Recent::operations);
  if (found != recent_.end()) operations = found->operations;
}

void ProgramCache::Remember(std::string key, const Operations& operations,
                            std::shared_ptr<CompiledList> list) {
  Recent recent{.key = std::move(key), .compiled = std::move(list)};
  for (const absl::Cord& operation : operations) {
    // A copy, since the request's pieces keep whole network buffers alive.
    recent.operations.emplace_back(std::string(operation));
    recent.bytes += static_cast<int64_t>(operation.size());
  }
  ShareWithRecent(recent.operations);
  const std::scoped_lock lock(mutex_);
  recent_bytes_ += recent.bytes;
  recent_.push_front(std::move(recent));
  while (recent_.size() > kMaxRecent || recent_bytes_ > kMaxRecentBytes) {
    recent_bytes_ -= recent_.back().bytes;
    recent_.pop_back();
  }
}

void ProgramCache::Clear() {
  const std::scoped_lock lock(mutex_);
  recent_.clear();
  recent_bytes_ = 0;
}

}  // namespace convlane::operations
