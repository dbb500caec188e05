#include "server/rpc/runtime.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "kernels/backend/resources.h"
#include "server/net/poller.h"
#include "server/operations/executor.h"

namespace convlane::rpc {
namespace {

// They sleep while the GPU decodes: on an H100, two batches of 14, with a third waiting.
constexpr int kWorkersThatAwaitJpegs = 42;
// What each cache of plans keeps in an idle server, for a client that calls now and then.
constexpr int64_t kIdlePlanBytes = 32 << 20;

std::chrono::milliseconds FromSeconds(double seconds) {
  return std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(seconds));
}

schedule::Clock::duration HangTimeout(const Runtime::Options& options) {
  if (options.hang_seconds > 0) return FromSeconds(options.hang_seconds);
  // Generous, since a lane may also build a plan.
  return FromSeconds(std::max(60.0, 6 * options.operations.work_seconds));
}

// An empty batch. An error that a GPU cannot recover from comes back from every call, whether a
// load or a new plan met it first, or nothing did.
class Probe : public schedule::Job, schedule::Runner {
  schedule::Runner& runner() override { return *this; }
  absl::Status Run(std::span<schedule::Job* const> /*batch*/, const schedule::Lane& lane) override {
    return lane.queue.Wait();
  }
};

}  // namespace

models::Options Runtime::Options::ForModels() const {
  return {.backend = backend,
          .gpu_lanes = gpu_lanes,
          .plan_cache_bytes = operations.plan_cache_bytes,
          .max_output_bytes = operations.output_bytes,
          .max_tensor_bytes = operations.tensor_bytes,
          .max_work_seconds = operations.work_seconds};
}

Runtime::Runtime(const Options& options)
    : options_(options),
      backends_(options.cuda),
      admission_(options.admission),
      metrics_(metrics::Metrics::Make([this](const std::string& model, const std::string& version) {
        return repository_->Find(model, version).ok();
      })) {}

Runtime::~Runtime() = default;

absl::StatusOr<std::unique_ptr<Runtime>> Runtime::Start(const Options& options) {
  std::unique_ptr<Runtime> runtime(new Runtime(options));
  ASSIGN_OR_RETURN(runtime->default_backend_, runtime->backends_.Get(options.backend));
  if (options.backend == "auto" && runtime->default_backend_->device().is_host()) {
    LOG(WARNING) << "running on the CPU, because "
                 << runtime->backends_.Get("cuda").status().message();
  }
  RETURN_IF_ERROR(runtime->SchedulerOf(runtime->default_backend_->device()).status());
  return runtime;
}

absl::Status Runtime::Load() {
  operations::Limits limits = options_.operations;
  if (default_backend_->device().is_host()) {
    limits.plan_cache_bytes = std::min(limits.plan_cache_bytes, options_.host_plan_cache_bytes);
  }
  executor_ = std::make_unique<operations::Executor>(limits);
  models::Options for_models = options_.ForModels();
  for_models.plan_cache_bytes = limits.plan_cache_bytes;
  for_models.other_plans = &executor_->plans();
  ASSIGN_OR_RETURN(repository_, models::Repository::Open(options_.models, backends_, for_models));
  StartJanitor();
  repository_->OnChange([this, &repository = *repository_] { NoteModelsChanged(repository); });
  if (!options_.models.empty() && options_.reload_seconds > 0) {
    repository_->Watch(FromSeconds(options_.reload_seconds));
  }
  return absl::OkStatus();
}

void Runtime::StartJanitor() {
  janitor_ = std::make_unique<Janitor>(
      Janitor::Hooks{.was_busy =
                         [this, answered = int64_t{0}]() mutable {
                           const int64_t before = std::exchange(answered, metrics_->answered());
                           return answered != before || admission_.usage().requests > 0;
                         },
                     .return_free_memory =
                         [this] {
                           std::unique_lock lock(mutex_);
                           const std::shared_ptr<MemoryPool> frames = pageable_frames_.lock();
                           lock.unlock();
                           if (frames != nullptr) frames->ReturnFreePages();
                         },
                     .empty_caches =
                         [this] {
                           executor_->ForgetRecent();
                           executor_->plans().ShrinkTo(kIdlePlanBytes);
                         }});
}

void Runtime::NoteModelsChanged(const models::Repository& repository) {
  using Entry = models::Repository::Entry;
  const std::vector<Entry> index = repository.Index();
  const bool can_serve =
      std::ranges::any_of(index, &Entry::ready) || std::ranges::none_of(index, &Entry::failed);
  LOG_IF(ERROR, !can_serve && readiness_.is_ready()) << "not ready: no model has loaded";
  readiness_.SetCanServe(can_serve);
  janitor_->NoteModelsChanged();
}

absl::StatusOr<std::shared_ptr<MemoryPool>> Runtime::MakeFramePool(int64_t bytes) {
  Device& device = default_backend_->device();
  ASSIGN_OR_RETURN(Memory memory, device.AllocatePinned(bytes));
  auto pool = std::make_shared<MemoryPool>(std::move(memory), bytes);
  const std::scoped_lock lock(mutex_);
  if (device.is_host()) pageable_frames_ = pool;
  return pool;
}

void Runtime::WhenStarted(std::string_view backend, WithBackend then) {
  if (backend.empty() || backend == "auto" || backend == default_backend_->name()) {
    return then(default_backend_);
  }
  if (const auto* known = std::ranges::find(engine::Backends::kNames, backend);
      known != engine::Backends::kNames.end()) {
    const std::scoped_lock lock(mutex_);
    Starter& starter = starters_[*known];
    if (!starter.thread.joinable()) {
      starter.thread = std::jthread([this, &starter, name = *known] {
        const absl::StatusOr<const Backend*> started = backends_.Get(name);
        std::unique_lock waiting_lock(mutex_);
        starter.done = true;
        std::vector<WithBackend> waiting = std::move(starter.waiting);
        waiting_lock.unlock();
        for (WithBackend& each : waiting) each(started);
      });
    }
    if (!starter.done) return starter.waiting.push_back(std::move(then));
  }
  then(backends_.Get(backend));
}

absl::StatusOr<schedule::Scheduler*> Runtime::SchedulerOf(Device& device) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = schedulers_.find(&device); found != schedulers_.end()) {
    return found->second.get();
  }
  // On the host, one batch has all the cores.
  std::vector<std::unique_ptr<Queue>> queues(device.is_host() ? 1 : options_.gpu_lanes);
  for (std::unique_ptr<Queue>& queue : queues) {
    ASSIGN_OR_RETURN(queue, device.NewQueue());
  }
  // One client gets half of the workers, and may so use every core.
  const int cores = std::min(UsableCores(), 16);
  schedule::Scheduler::Options options{
      .workers = cores + (device.is_host() ? cores : kWorkersThatAwaitJpegs),
      .borrow_thread = net::Poller::RunLast};
  if (!device.is_host()) options.hang_timeout = HangTimeout(options_);
  auto& scheduler = schedulers_[&device];
  scheduler = std::make_unique<schedule::Scheduler>(std::move(queues), std::move(options));
  return scheduler.get();
}

std::shared_ptr<schedule::Admission::Account> Runtime::AccountOf(uint64_t connection) {
  using Account = schedule::Admission::Account;
  const std::scoped_lock lock(mutex_);
  if (std::shared_ptr<Account> account = accounts_[connection].lock()) return account;
  std::shared_ptr<Account> account(new Account, [this, connection](const Account* closed) {
    delete closed;
    const std::scoped_lock erase_lock(mutex_);
    // The connection's next call may already have a new one.
    if (accounts_[connection].expired()) accounts_.erase(connection);
  });
  accounts_[connection] = account;
  return account;
}

bool Runtime::has_calls() const {
  const std::scoped_lock lock(mutex_);
  return !accounts_.empty();
}

void Runtime::ProbeDevices() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [device, scheduler] : schedulers_) {
    if (device->is_host()) continue;
    auto probe = std::make_unique<Probe>();
    schedule::Work work{.job = probe.get(), .call = std::make_shared<schedule::Call>()};
    work.done = [probe = std::move(probe)](schedule::BatchPlace) {};
    scheduler->Submit(std::move(work));
  }
}

absl::Status Runtime::health() const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [device, scheduler] : schedulers_) RETURN_IF_ERROR(scheduler->health());
  return absl::OkStatus();
}

metrics::Levels Runtime::levels() const {
  const Device* gpu = nullptr;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [device, scheduler] : schedulers_) {
      if (!device->is_host()) gpu = device;
    }
  }
  metrics::Levels levels{.ready = readiness_.is_ready(), .admitted = admission_.usage()};
  for (const models::Repository::Entry& entry : repository_->Index()) {
    levels.models.push_back({entry.name, std::to_string(entry.version), entry.ready, entry.failed});
  }
  if (gpu == nullptr) return levels;
  if (const auto use = gpu->memory_use(); use.ok()) levels.gpu_memory = *use;
  return levels;
}

}  // namespace convlane::rpc
