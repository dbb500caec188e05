#include "server/core/service.h"

#include <algorithm>
#include <future>
#include <utility>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"

namespace convlane::core {
namespace {

// What each kind of plan keeps in an idle server, for a client that calls now and then.
constexpr int64_t kIdlePlanBytes = 32 << 20;

}  // namespace

Service::Service(const Options& options)
    : options_(options),
      backends_(options.cuda),
      admission_(options.admission),
      metrics_(metrics::Metrics::Make([this](const std::string& model, const std::string& version) {
        return repository_->Find(model, version).ok();
      })) {}

Service::~Service() = default;

absl::StatusOr<std::unique_ptr<Service>> Service::Start(const Options& options) {
  std::unique_ptr<Service> service(new Service(options));
  ASSIGN_OR_RETURN(const Backend* backend, service->backends_.Get(options.context.backend));
  device::Context::Options shared = options.context;
  if (backend->device().is_host()) {
    LOG_IF(WARNING, shared.backend == "auto")
        << "running on the CPU, because " << service->backends_.Get("cuda").status().message();
    shared.plan_cache_bytes = std::min(shared.plan_cache_bytes, options.host_plan_cache_bytes);
  }
  service->context_.emplace(service->backends_, std::move(shared));
  service->devices_.emplace(*service->context_, *backend, options.devices);
  RETURN_IF_ERROR(service->devices_->ExecutorOf(backend->device()).status());
  return service;
}

absl::Status Service::Load() {
  // While the models load, for the GPU's decoder takes a moment to start.
  auto jpeg_decoder = std::async(
      std::launch::async, [&] { return decoders_.Start(devices_->default_backend().device()); });
  ASSIGN_OR_RETURN(repository_, models::Repository::Open(options_.models, *context_, decoders_));
  jpeg_decoder_ = jpeg_decoder.get();
  StartJanitor();
  repository_->OnChange([this, &repository = *repository_] { NoteModelsChanged(repository); });
  if (!options_.models.empty() && options_.reload_seconds > 0) {
    repository_->Watch(device::FromSeconds(options_.reload_seconds));
  }
  return absl::OkStatus();
}

void Service::StartJanitor() {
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
                           programs_.Clear();
                           context_->plans().ShrinkTo(kIdlePlanBytes);
                         }});
}

void Service::NoteModelsChanged(const models::Repository& repository) {
  using Entry = models::Repository::Entry;
  const std::vector<Entry> index = repository.Index();
  const bool can_serve =
      std::ranges::any_of(index, &Entry::ready) || std::ranges::none_of(index, &Entry::failed);
  LOG_IF(ERROR, !can_serve && readiness_.is_ready()) << "not ready: no model has loaded";
  readiness_.SetCanServe(can_serve);
  janitor_->NoteModelsChanged();
}

absl::StatusOr<std::shared_ptr<MemoryPool>> Service::MakeFramePool(int64_t bytes) {
  Device& device = devices_->default_backend().device();
  ASSIGN_OR_RETURN(Memory memory, device.AllocatePinned(bytes));
  auto pool = std::make_shared<MemoryPool>(std::move(memory), bytes);
  const std::scoped_lock lock(mutex_);
  if (device.is_host()) pageable_frames_ = pool;
  return pool;
}

std::shared_ptr<Admission::Account> Service::AccountOf(uint64_t connection) {
  using Account = Admission::Account;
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

bool Service::has_calls() const {
  const std::scoped_lock lock(mutex_);
  return !accounts_.empty();
}

metrics::Levels Service::levels() const {
  const Admission::Usage admitted = admission_.usage();
  metrics::Levels levels{.ready = readiness_.is_ready(),
                         .admitted_requests = admitted.requests,
                         .admitted_bytes = admitted.bytes,
                         .unsent_bytes = admitted.unsent_bytes,
                         .decoders = admitted.decoders,
                         .decoder_bytes = admitted.decoder_bytes,
                         .trackers = admitted.trackers,
                         .gpu_memory = devices_->gpu_memory()};
  for (const models::Repository::Entry& entry : repository_->Index()) {
    levels.models.push_back({entry.name, std::to_string(entry.version), entry.ready, entry.failed});
  }
  return levels;
}

}  // namespace convlane::core
