// Keeps plans between runs, within a bound on their memory.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/engine/plan.h"

namespace convlane::engine {

// A plan for its holder alone, which goes back to the cache with the lease: wait for the work that
// was queued first. A lease may outlive its cache.
using PlanLease = std::unique_ptr<Plan, std::function<void(Plan*)>>;

// Thread-safe. Calls with one key that run at the same time each get a plan of their own.
//
// Plans that are asked for by key, as models' are, and by program, as operations' are, each have
// the bound to themselves, so that one kind cannot push the other out. While a kind is over the
// bound, its idle plans that were used longest ago are dropped.
class PlanCache {
 public:
  using Builder = absl::FunctionRef<absl::StatusOr<std::unique_ptr<Plan>>()>;

  struct Stats {
    int64_t bytes = 0;  // Of idle and leased plans, but for the resident ones.
    int64_t plans = 0;
    int64_t hits = 0;
    int64_t misses = 0;
  };

  explicit PlanCache(int64_t max_bytes);

  // An idle plan that was built for `key`, or else a new one. If the device has no room for that,
  // makes room and calls `build` once more. A resident plan is outside the bound, and only Forget
  // drops it.
  absl::StatusOr<PlanLease> Acquire(const std::string& key, Builder build, bool resident = false);
  // A plan for `program`, holding its constants.
  absl::StatusOr<PlanLease> Acquire(const Program& program, const Backend& backend);

  // Drops the idle plans that are not resident. False if there were none.
  bool MakeRoom();
  // Likewise, but of each kind the latest stay, up to `host_bytes` of the host's memory.
  void ShrinkTo(int64_t host_bytes);
  // Drops the idle plans whose keys begin with `prefix`.
  void Forget(std::string_view prefix);

  Stats stats() const;

 private:
  class Shelf;
  std::shared_ptr<Shelf> shelf_;
};

}  // namespace convlane::engine
