#include "server/models/batcher.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace convlane::models {
namespace {

// Sixteen frames of 640x640 fill any GPU; more would only add latency and memory.
constexpr int64_t kMaxBatchPixels = 8 << 20;
constexpr size_t kMaxShapes = 256;

enum Mark : uint8_t { kStart, kUploaded, kComputed };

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

// The first `items` of each output along axis 0, or with 0 all of it.
absl::StatusOr<std::vector<Tensor>> Download(const engine::Plan& plan, int items,
                                             schedule::Transfer& transfer) {
  std::vector<Tensor> results;
  for (const engine::Plan::Port& port : plan.outputs()) {
    Tensor& result =
        results.emplace_back(items > 0 ? port.view.Sliced(0, 0, items).type() : port.view.type());
    RETURN_IF_ERROR(transfer.Download(port.address, result.mutable_bytes()));
  }
  return results;
}

// Copies, so that a reply that is never read does not keep its whole batch.
std::vector<Tensor> ItemsOf(const std::vector<Tensor>& results, int first, int count) {
  std::vector<Tensor> parts;
  for (const Tensor& result : results) {
    Tensor& part = parts.emplace_back(View::Dense(result.type()).Sliced(0, first, count).type());
    const size_t bytes = part.bytes().size();
    std::ranges::copy(result.bytes().subspan(bytes / count * first, bytes),
                      part.mutable_bytes().begin());
  }
  return parts;
}

absl::StatusOr<std::vector<WireTensor>> CheckedAnswer(BatchJob& job, const engine::Plan& plan,
                                                      std::span<const Tensor> results) {
  for (size_t i = 0; i < results.size(); ++i) {
    RETURN_IF_ERROR(onnx::OutcomeOfCheck(plan.outputs()[i].name, results[i]));
  }
  return job.Answer(results);
}

}  // namespace

Batcher::Batcher(Spec spec)
    : spec_(std::move(spec)),
      batch_limit_(BatchLimit(spec_)),
      max_copies_(backend().device().is_host() ? 1 : spec_.network->runtime().options().gpu_lanes),
      key_prefix_(NewKeyPrefix()) {}

Batcher::~Batcher() {
  {
    const std::scoped_lock lock(mutex_);
    if (!wanted_.empty()) wanted_.resize(1);
  }
  builder_ = {};
  spec_.network->runtime().plans().Forget(key_prefix_);
}

absl::Status Batcher::Run(std::span<schedule::Job* const> batch, const schedule::Lane& lane) {
  std::vector<BatchJob*> jobs;
  int items = 0;
  for (schedule::Job* job : batch) {
    jobs.emplace_back(static_cast<BatchJob*>(job))->StopWaiting();
    items += job->items();
  }
  RETURN_IF_ERROR(Warm(items));
  if (const int ready = ready_batch_; waiting_items_ > ready && ready < batch_limit_) {
    const std::scoped_lock lock(mutex_);
    if (ready == ready_batch_) Want(BucketFor(ready + 1));
  }
  absl::Status status = WithBucket(BucketFor(items), max_copies_, [&](engine::Plan& plan) {
    return RunOn(plan, jobs, items, lane.queue);
  });
  if (!absl::IsResourceExhausted(status)) return status;

  // The device is full. One by one on the first plan, only a job that is itself too large fails.
  spec_.network->runtime().plans().MakeRoom();
  for (BatchJob* job : jobs) {
    const auto run = [&](engine::Plan& plan) {
      return RunOn(plan, {&job, 1}, job->items(), lane.queue);
    };
    job->status.Update(Warm(job->items()));
    if (job->status.ok()) job->status.Update(WithBucket(BucketFor(job->items()), 1, run));
  }
  return absl::OkStatus();
}

absl::Status Batcher::RunOn(const engine::Plan& plan, std::span<BatchJob* const> jobs, int items,
                            Queue& queue) {
  int64_t placed_bytes = 0;
  for (const BatchJob* job : jobs) placed_bytes += job->placed_bytes();
  ASSIGN_OR_RETURN(Staging * staging,
                   spec_.network->runtime().StagingFor(backend().device(), queue));
  RETURN_IF_ERROR(staging->Begin(placed_bytes));

  // After an error, what was queued still uses the plan and the staging memory.
  absl::Cleanup drain = [&] { queue.Wait().IgnoreError(); };
  const auto start = std::chrono::steady_clock::now();
  RETURN_IF_ERROR(queue.Mark(kStart));
  for (int first = 0; BatchJob* job : jobs) {
    RETURN_IF_ERROR(job->Upload(*staging, plan, first));
    first += job->items();
  }
  RETURN_IF_ERROR(staging->Finish());
  RETURN_IF_ERROR(queue.Mark(kUploaded));
  RETURN_IF_ERROR(queue.Replay(plan.recording()));
  RETURN_IF_ERROR(queue.Mark(kComputed));
  ASSIGN_OR_RETURN(const std::vector<Tensor> results,
                   Download(plan, spec_.max_batch > 0 ? items : 0, staging->transfer()));
  std::move(drain).Cancel();
  staging->End();

  const std::chrono::duration<double, std::micro> total = std::chrono::steady_clock::now() - start;
  ASSIGN_OR_RETURN(const double upload_us, queue.MicrosBetween(kStart, kUploaded));
  ASSIGN_OR_RETURN(const double compute_us, queue.MicrosBetween(kUploaded, kComputed));
  for (int first = 0; BatchJob* job : jobs) {
    absl::StatusOr<std::vector<WireTensor>> outputs = CheckedAnswer(
        *job, plan, jobs.size() == 1 ? results : ItemsOf(results, first, job->items()));
    job->status.Update(outputs.status());
    if (outputs.ok()) job->outputs_ = *std::move(outputs);
    job->timing.upload_us = upload_us;
    job->timing.compute_us = compute_us;
    job->timing.download_us = std::max(0.0, total.count() - upload_us - compute_us);
    first += job->items();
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
  const auto build = [&]() -> absl::StatusOr<std::unique_ptr<engine::Plan>> {
    ASSIGN_OR_RETURN(const graph::Graph graph, spec_.make_graph(bucket));
    const SizeKind kind = bucket == 1 ? spec_.size_kind : SizeKind::kOther;
    return spec_.network->BuildPlan(graph, backend(), kind, spec_.tune);
  };
  // What a model has once it is loaded, it keeps, whoever else wants the memory.
  const bool resident = spec_.tune && !spec_.evictable && bucket == 1 && copy == 0;
  return spec_.network->runtime().plans().Acquire(absl::StrCat(key_prefix_, bucket, "/", copy),
                                                  build, resident);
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
  // Only a size with every smaller bucket ready may be offered to the scheduler.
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
  if (bytes_then > spec_.network->runtime().options().plan_cache_bytes / 2) return;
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
  if (!entry.batcher) entry.batcher = std::make_shared<Batcher>(make_spec());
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

BatchJob::BatchJob(std::shared_ptr<const void> owner, BatcherCache& cache,
                   std::shared_ptr<Batcher> batcher, int items)
    : owner_(std::move(owner)), cache_(cache), batcher_(std::move(batcher)), items_(items) {
  batcher_->waiting_items_ += items_;
}

BatchJob::~BatchJob() { StopWaiting(); }

absl::Status BatchJob::Prepare() {
  cache_.Trim();
  return batcher_->Warm(items_);
}

void BatchJob::StopWaiting() {
  if (std::exchange(is_waiting_, false)) batcher_->waiting_items_ -= items_;
}

}  // namespace convlane::models
