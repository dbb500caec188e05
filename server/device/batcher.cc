#include "server/device/batcher.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace convlane::device {
namespace {

// Sixteen frames of 640x640 fill any GPU; more would only add latency and memory.
constexpr int64_t kMaxBatchPixels = 8 << 20;
constexpr size_t kMaxShapes = 256;

int BatchLimit(const Batcher::Spec& spec) {
  // The host's cores are as busy with one frame as with many.
  if (spec.backend->device().is_host() || spec.max_batch == 0) return 1;
  const uint64_t fitting = std::max<int64_t>(kMaxBatchPixels / spec.item_pixels, 1);
  return static_cast<int>(std::min<uint64_t>(spec.max_batch, std::bit_floor(fitting)));
}

std::string NewKeyPrefix() {
  static std::atomic<uint64_t> count = 0;
  return absl::StrCat("model ", count++, ":");
}

// Kernels load, and a recording is uploaded, on first use.
absl::Status RunOnZeros(engine::Plan& plan) {
  std::vector<Tensor> inputs;
  for (const engine::Plan::Port& port : plan.inputs()) {
    std::ranges::fill(inputs.emplace_back(port.view.type()).mutable_bytes(), std::byte{0});
  }
  return plan.Run(inputs).status();
}

}  // namespace

Batcher::Entry::Entry(std::shared_ptr<Batcher> batcher, int item_count)
    : batcher_(std::move(batcher)) {
  items = item_count;
  batcher_->waiting_items_ += items;
}

void Batcher::Entry::StopWaiting() {
  if (std::exchange(is_waiting_, false)) batcher_->waiting_items_ -= items;
}

Batcher::Batcher(Context& context, Spec spec)
    : context_(context),
      spec_(std::move(spec)),
      batch_limit_(BatchLimit(spec_)),
      max_copies_(context.ComputeLanesOf(backend().device())),
      key_prefix_(NewKeyPrefix()) {}

Batcher::~Batcher() {
  {
    const std::scoped_lock lock(mutex_);
    if (!wanted_.empty()) wanted_.resize(1);
  }
  builder_ = {};
  context_.plans().Forget(key_prefix_);
}

absl::Status Batcher::Run(std::span<BatchEntry* const> batch, Lane& lane) {
  std::vector<PlanEntry*> entries;
  int items = 0;
  for (BatchEntry* each : batch) {
    auto* entry = static_cast<Entry*>(each);
    entry->StopWaiting();
    entries.push_back(entry);
    items += entry->items;
  }
  RETURN_IF_ERROR(Warm(items));
  if (const int ready = ready_batch_; waiting_items_ > ready && ready < batch_limit_) {
    const std::scoped_lock lock(mutex_);
    if (ready == ready_batch_) Want(BucketFor(ready + 1));
  }
  const auto run = [&](std::span<PlanEntry* const> together, int bucket, int copies) {
    return WithBucket(bucket, copies, [&](const engine::Plan& plan) {
      return RunPlan(plan, together, /*has_batch_axis=*/spec_.max_batch > 0, lane);
    });
  };
  absl::Status status = run(entries, BucketFor(items), max_copies_);
  if (!absl::IsResourceExhausted(status)) return status;

  // The device is full. One by one on the first plan, only a job that is itself too large fails.
  context_.plans().MakeRoom();
  for (PlanEntry* entry : entries) {
    entry->status.Update(Warm(entry->items));
    if (entry->status.ok()) entry->status.Update(run({&entry, 1}, BucketFor(entry->items), 1));
  }
  return absl::OkStatus();
}

bool Batcher::IsWarm(int items) const {
  const std::scoped_lock lock(mutex_);
  const auto found = buckets_.find(BucketFor(items));
  return found != buckets_.end() && !found->second.busy.empty();
}

absl::Status Batcher::Warm(int items) {
  const int bucket = BucketFor(items);
  std::unique_lock lock(mutex_);
  const Bucket& plans = buckets_[bucket];
  changed_.wait(lock, [&] { return !plans.busy.empty() || !plans.building; });
  return plans.busy.empty() ? AddPlan(bucket, lock) : absl::OkStatus();
}

absl::Status Batcher::WithPlan(absl::FunctionRef<absl::Status(engine::Plan&)> use) {
  RETURN_IF_ERROR(Warm(1));
  return WithBucket(1, max_copies_, use);
}

int Batcher::BucketFor(int items) const {
  if (items >= batch_limit_) return items;
  return std::min(static_cast<int>(std::bit_ceil(static_cast<unsigned>(items))), batch_limit_);
}

absl::StatusOr<engine::PlanLease> Batcher::Acquire(int bucket, int copy) {
  return context_.plans().Acquire(
      absl::StrCat(key_prefix_, bucket, "/", copy), [&] { return spec_.build_plan(bucket); },
      /*resident=*/spec_.keeps_first_plan && bucket == 1 && copy == 0);
}

absl::StatusOr<int64_t> Batcher::BuildPlan(int bucket, int copy) {
  ASSIGN_OR_RETURN(const engine::PlanLease plan, Acquire(bucket, copy));
  // On the host nothing loads lazily, and a run would compete with the lane for the cores.
  if (!backend().device().is_host()) {
    RETURN_IF_ERROR(RunOnZeros(*plan));
  }
  int64_t output_bytes = 0;
  for (const auto& port : plan->outputs()) output_bytes += port.bytes;
  item_output_bytes_ = output_bytes / bucket;
  return plan->device_bytes();
}

absl::Status Batcher::AddPlan(int bucket, std::unique_lock<std::mutex>& lock) {
  Bucket& plans = buckets_[bucket];
  const auto copy = static_cast<int>(plans.busy.size());
  plans.building = true;
  lock.unlock();
  const absl::StatusOr<int64_t> device_bytes = BuildPlan(bucket, copy);
  lock.lock();
  plans.building = false;
  changed_.notify_all();
  RETURN_IF_ERROR(device_bytes.status());

  plans.busy.push_back(false);
  plan_bytes_ += *device_bytes;
  plan_items_ += bucket;
  // Only a size with every smaller bucket ready may be offered to the executor.
  for (auto next = buckets_.find(BucketFor(ready_batch_ + 1));
       ready_batch_ < batch_limit_ && next != buckets_.end() && !next->second.busy.empty();
       next = buckets_.find(BucketFor(ready_batch_ + 1))) {
    ready_batch_ = next->first;
  }
  return absl::OkStatus();
}

absl::Status Batcher::WithBucket(int bucket, int copies,
                                 absl::FunctionRef<absl::Status(engine::Plan&)> use) {
  std::unique_lock lock(mutex_);
  std::vector<bool>& busy = buckets_.at(bucket).busy;
  const auto first_free = [&] { return std::find(busy.begin(), busy.end(), false) - busy.begin(); };
  if (first_free() == std::ssize(busy)) Want(bucket);
  changed_.wait(lock, [&] { return first_free() < std::min<int64_t>(copies, std::ssize(busy)); });
  const auto copy = static_cast<int>(first_free());
  busy[copy] = true;
  lock.unlock();

  const absl::Cleanup release = [&] {
    lock.lock();
    busy[copy] = false;
    changed_.notify_all();
  };
  // If the cache has dropped the plan, this builds it again.
  ASSIGN_OR_RETURN(const engine::PlanLease plan, Acquire(bucket, copy));
  return use(*plan);
}

void Batcher::Want(int bucket) {
  const Bucket& plans = buckets_[bucket];
  if (plans.closed || std::ssize(plans.busy) >= max_copies_) return;
  if (std::ranges::count(wanted_, bucket) > 0) return;
  // Plans that pushed one another out of the cache would be built again and again.
  const int64_t bytes_then = plan_bytes_ + plan_bytes_ / plan_items_ * bucket;
  if (bytes_then > context_.options().plan_cache_bytes / 2) return;
  wanted_.push_back(bucket);
  // The last builder has let go of the mutex for good, so joining it here is safe.
  if (wanted_.size() == 1) builder_ = std::jthread([this] { BuildWanted(); });
}

void Batcher::BuildWanted() {
  std::unique_lock lock(mutex_);
  while (!wanted_.empty()) {
    const int bucket = wanted_.front();
    Bucket& plans = buckets_[bucket];
    if (!plans.building) {
      const absl::Status status = AddPlan(bucket, lock);
      plans.closed = !status.ok();
      LOG_IF(WARNING, plans.closed)
          << "no further plan for batch " << bucket << ": " << status.message();
    }
    wanted_.pop_front();
  }
}

std::shared_ptr<Batcher> BatcherCache::Get(const Backend& backend, std::string shape_key,
                                           absl::FunctionRef<Batcher::Spec()> make_spec) {
  shape_key += backend.name();
  const std::scoped_lock lock(mutex_);
  if (!entries_.contains(shape_key)) {
    // Requests that were refused or cancelled leave shapes with no plan, which are quick to free.
    std::erase_if(entries_, [](const auto& each) {
      const std::shared_ptr<Batcher>& batcher = each.second.batcher;
      return batcher.use_count() == 1 && batcher->item_output_bytes() == 0;
    });
  }
  Entry& entry = entries_[std::move(shape_key)];
  if (!entry.batcher) entry.batcher = std::make_shared<Batcher>(context_, make_spec());
  entry.last_use = ++uses_;
  return entry.batcher;
}

void BatcherCache::Trim() {
  std::vector<std::shared_ptr<Batcher>> dropped;  // Freed once the mutex is.
  const std::scoped_lock lock(mutex_);
  while (entries_.size() > kMaxShapes) {
    const auto oldest = std::ranges::min_element(
        entries_, {}, [](const auto& entry) { return entry.second.last_use; });
    dropped.push_back(std::move(oldest->second.batcher));
    entries_.erase(oldest);
  }
}

}  // namespace convlane::device
