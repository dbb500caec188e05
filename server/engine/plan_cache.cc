#include "server/engine/plan_cache.h"

#include <array>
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
  enum Kind : uint8_t { kByKey, kByProgram, kResident };

  explicit Shelf(int64_t max_bytes) : max_bytes_(max_bytes) {}

  // Null if no plan is idle.
  PlanLease TakeIdle(const std::string& key) {
    const std::scoped_lock lock(mutex_);
    const auto found = by_key_.find(key);
    ++(found == by_key_.end() ? misses_ : hits_);
    if (found == by_key_.end()) return nullptr;
    const auto position = found->second;
    by_key_.erase(found);
    Entry entry = std::move(*position);
    groups_[entry.kind].idle.erase(position);
    return Lease(std::move(entry));
  }

  absl::StatusOr<PlanLease> BuildNew(const std::string& key, Builder build, Kind kind) {
    absl::StatusOr<std::unique_ptr<Plan>> plan = build();
    if (IsOutOfMemory(plan.status()) && MakeRoom()) plan = build();
    RETURN_IF_ERROR(plan.status());
    {
      const std::scoped_lock lock(mutex_);
      groups_[kind].Count(**plan, 1);
    }
    Evict(kind, max_bytes_);
    return Lease({.key = key, .plan = *std::move(plan), .kind = kind});
  }

  bool MakeRoom() { return Evict(kByKey, 0).size() + Evict(kByProgram, 0).size() > 0; }

  void ShrinkTo(Kind kind, int64_t host_bytes) {
    Entries removed;
    const std::scoped_lock lock(mutex_);
    Entries& idle = groups_[kind].idle;
    for (auto next = idle.begin(); next != idle.end();) {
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

  void Discard(PlanLease lease, Kind kind) {
    const std::unique_ptr<Plan> plan(lease.release());
    const std::scoped_lock lock(mutex_);
    groups_[kind].Count(*plan, -1);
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
    return {.bytes = groups_[kByKey].bytes + groups_[kByProgram].bytes,
            .plans = groups_[kByKey].plans + groups_[kByProgram].plans,
            .hits = hits_,
            .misses = misses_};
  }

 private:
  struct Entry {
    std::string key;
    std::unique_ptr<Plan> plan;
    Kind kind = kByKey;
  };
  using Entries = std::list<Entry>;

  struct Group {
    void Count(const Plan& plan, int change) {
      plans += change;
      bytes += change * BytesOf(plan);
    }

    Entries idle;       // The most recently used first.
    int64_t plans = 0;  // With those that are leased.
    int64_t bytes = 0;
  };

  static int64_t BytesOf(const Plan& plan) { return plan.device_bytes() + kOverheadBytes; }

  PlanLease Lease(Entry entry) {
    return {entry.plan.release(),
            [cache = weak_from_this(), key = std::move(entry.key), kind = entry.kind](Plan* plan) {
              std::unique_ptr<Plan> owner(plan);
              if (const auto shelf = cache.lock()) shelf->PutBack({key, std::move(owner), kind});
            }};
  }

  void PutBack(Entry entry) {
    const Kind kind = entry.kind;
    {
      const std::scoped_lock lock(mutex_);
      Entries& idle = groups_[kind].idle;
      idle.push_front(std::move(entry));
      by_key_.emplace(idle.front().key, idle.begin());
    }
    Evict(kind, max_bytes_);
  }

  // Gives the plans to the caller, so that their memory is freed outside the lock.
  Entries Evict(Kind kind, int64_t max_bytes) {
    Entries evicted;
    if (kind == kResident) return evicted;
    const std::scoped_lock lock(mutex_);
    Group& group = groups_[kind];
    while (group.idle.size() > (group.bytes > max_bytes ? 0 : kMaxIdlePlans)) {
      Remove(std::prev(group.idle.end()), evicted);
    }
    return evicted;
  }

  void Remove(Entries::iterator position, Entries& removed) {
    auto entry = by_key_.equal_range(position->key).first;
    while (entry->second != position) ++entry;
    by_key_.erase(entry);
    Group& group = groups_[position->kind];
    group.Count(*position->plan, -1);
    removed.splice(removed.end(), group.idle, position);
  }

  const int64_t max_bytes_;
  mutable std::mutex mutex_;
  std::array<Group, kResident + 1> groups_;
  std::multimap<std::string_view, Entries::iterator> by_key_;
  int64_t hits_ = 0;
  int64_t misses_ = 0;
};

PlanCache::PlanCache(int64_t max_bytes) : shelf_(std::make_shared<Shelf>(max_bytes)) {}

absl::StatusOr<PlanLease> PlanCache::Acquire(const std::string& key, Builder build, bool resident) {
  if (PlanLease idle = shelf_->TakeIdle(key)) return idle;
  return shelf_->BuildNew(key, build, resident ? Shelf::kResident : Shelf::kByKey);
}

absl::StatusOr<PlanLease> PlanCache::Acquire(const Program& program, const Backend& backend) {
  std::string key = KeyOf(program);
  AppendToKey(key, &backend);
  PlanLease idle = shelf_->TakeIdle(key);
  const auto build = [&] { return Plan::Build(program, backend); };
  if (!idle) return shelf_->BuildNew(key, build, Shelf::kByProgram);
  if (absl::Status status = idle->Rebind(program); !status.ok()) {
    shelf_->Discard(std::move(idle), Shelf::kByProgram);
    return status;
  }
  return idle;
}

bool PlanCache::MakeRoom() { return shelf_->MakeRoom(); }

void PlanCache::ShrinkTo(int64_t host_bytes) {
  shelf_->ShrinkTo(Shelf::kByKey, host_bytes);
  shelf_->ShrinkTo(Shelf::kByProgram, host_bytes);
}

void PlanCache::Forget(std::string_view prefix) { shelf_->Forget(prefix); }

PlanCache::Stats PlanCache::stats() const { return shelf_->stats(); }

}  // namespace convlane::engine
