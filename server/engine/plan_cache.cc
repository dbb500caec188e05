#include "server/engine/plan_cache.h"

#include <list>
#include <map>
#include <mutex>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "kernels/ops/key.h"

namespace convlane::engine {
namespace {

// A plan also holds a recording and host memory.
constexpr int64_t kOverheadBytes = int64_t{256} << 10;
// While their number grows, CUDA allocates for the recordings, which stalls every lane.
constexpr size_t kMaxIdlePlans = 1024;

}  // namespace

class PlanCache::Shelf : public std::enable_shared_from_this<Shelf> {
 public:
  explicit Shelf(int64_t max_bytes) : max_bytes_(max_bytes) {}

  // Null if no plan is idle.
  PlanLease TakeIdle(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = by_key_.find(key);
    ++(found == by_key_.end() ? stats_.misses : stats_.hits);
    if (found == by_key_.end()) return nullptr;
    const auto position = found->second;
    by_key_.erase(found);
    Entry entry = std::move(*position);
    ListOf(entry).erase(position);
    return Lease(std::move(entry));
  }

  absl::StatusOr<PlanLease> BuildNew(const std::string& key, Builder build, bool resident = false) {
    absl::StatusOr<std::unique_ptr<Plan>> plan = build();
    if (IsOutOfMemory(plan.status()) && MakeRoom()) plan = build();
    RETURN_IF_ERROR(plan.status());
    if (!resident) Count(**plan, 1);
    Evict(max_bytes_);
    return Lease({.key = key, .plan = *std::move(plan), .resident = resident});
  }

  bool MakeRoom() {
    const std::shared_ptr<Shelf> other = neighbour.lock();
    const bool dropped_there = other != nullptr && !other->Evict(0).empty();
    return !Evict(0).empty() || dropped_there;
  }

  void ShrinkTo(int64_t host_bytes) {
    Entries removed;
    const std::scoped_lock lock(mutex_);
    for (auto next = idle_.begin(); next != idle_.end();) {
      const auto entry = next++;
      const Plan& plan = *entry->plan;
      const int64_t bytes = plan.backend().device().is_host() ? BytesOf(plan) : kOverheadBytes;
      if (bytes > host_bytes) {
        Remove(entry, removed);
      } else {
        host_bytes -= bytes;
      }
    }
  }

  void Discard(PlanLease lease) {
    const std::unique_ptr<Plan> plan(lease.release());
    Count(*plan, -1);
  }

  void Forget(std::string_view prefix) {
    Entries removed;
    const std::scoped_lock lock(mutex_);
    for (auto next = by_key_.lower_bound(prefix);
         next != by_key_.end() && next->first.starts_with(prefix);) {
      Remove((next++)->second, removed);
    }
  }

  Stats stats() const {
    const std::scoped_lock lock(mutex_);
    return stats_;
  }

  std::weak_ptr<Shelf> neighbour;

 private:
  struct Entry {
    std::string key;
    std::unique_ptr<Plan> plan;
    bool resident = false;
  };
  using Entries = std::list<Entry>;

  Entries& ListOf(const Entry& entry) { return entry.resident ? resident_ : idle_; }
  static int64_t BytesOf(const Plan& plan) { return plan.device_bytes() + kOverheadBytes; }

  void Count(const Plan& plan, int plans) {
    const std::scoped_lock lock(mutex_);
    stats_.plans += plans;
    stats_.bytes += plans * BytesOf(plan);
  }

  PlanLease Lease(Entry entry) {
    return {entry.plan.release(), [cache = weak_from_this(), key = std::move(entry.key),
                                   resident = entry.resident](Plan* plan) {
              std::unique_ptr<Plan> owner(plan);
              if (const auto shelf = cache.lock())
                shelf->PutBack({key, std::move(owner), resident});
            }};
  }

  void PutBack(Entry entry) {
    {
      const std::scoped_lock lock(mutex_);
      Entries& list = ListOf(entry);
      list.push_front(std::move(entry));
      by_key_.emplace(list.front().key, list.begin());
    }
    Evict(max_bytes_);
  }

  // Gives the plans to the caller, so that their memory is freed outside the lock.
  Entries Evict(int64_t max_bytes) {
    Entries evicted;
    const std::scoped_lock lock(mutex_);
    while (idle_.size() > (stats_.bytes > max_bytes ? 0 : kMaxIdlePlans)) {
      Remove(std::prev(idle_.end()), evicted);
    }
    return evicted;
  }

  void Remove(Entries::iterator position, Entries& removed) {
    auto entry = by_key_.equal_range(position->key).first;
    while (entry->second != position) ++entry;
    by_key_.erase(entry);
    if (!position->resident) {
      --stats_.plans;
      stats_.bytes -= BytesOf(*position->plan);
    }
    removed.splice(removed.end(), ListOf(*position), position);
  }

  const int64_t max_bytes_;
  mutable std::mutex mutex_;
  Entries idle_;      // The most recently used first.
  Entries resident_;  // Idle too.
  std::multimap<std::string_view, Entries::iterator> by_key_;
  Stats stats_;
};

PlanCache::PlanCache(int64_t max_bytes, PlanCache* neighbour)
    : shelf_(std::make_shared<Shelf>(max_bytes)) {
  if (neighbour == nullptr) return;
  shelf_->neighbour = neighbour->shelf_;
  neighbour->shelf_->neighbour = shelf_;
}

absl::StatusOr<PlanLease> PlanCache::Acquire(const std::string& key, Builder build, bool resident) {
  if (PlanLease idle = shelf_->TakeIdle(key)) return idle;
  return shelf_->BuildNew(key, build, resident);
}

absl::StatusOr<PlanLease> PlanCache::Acquire(const Program& program, const Backend& backend) {
  std::string key = KeyOf(program);
  AppendToKey(key, &backend);
  PlanLease idle = shelf_->TakeIdle(key);
  if (!idle) return shelf_->BuildNew(key, [&] { return Plan::Build(program, backend); });
  if (absl::Status status = idle->Rebind(program); !status.ok()) {
    shelf_->Discard(std::move(idle));
    return status;
  }
  return idle;
}

bool PlanCache::MakeRoom() { return shelf_->MakeRoom(); }

void PlanCache::ShrinkTo(int64_t host_bytes) {
  shelf_->ShrinkTo(host_bytes);
  if (const std::shared_ptr<Shelf> other = shelf_->neighbour.lock()) other->ShrinkTo(host_bytes);
}

void PlanCache::Forget(std::string_view prefix) { shelf_->Forget(prefix); }

PlanCache::Stats PlanCache::stats() const { return shelf_->stats(); }

}  // namespace convlane::engine
