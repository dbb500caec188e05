#include "server/core/devices.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "absl/status/status_macros.h"
#include "kernels/backend/resources.h"
#include "server/frames/decoders.h"

namespace convlane::core {
namespace {

// An empty batch. An error that a GPU cannot recover from comes back from every call, whether a
// load or a new plan met it first, or nothing did.
class ProbeJob : public device::Job, device::Runner {
  absl::StatusOr<device::Stage> Start() override {
    return device::Stage::InBatch(*this, entry_, device::Stage::Finished);
  }
  absl::Status Run(std::span<device::BatchEntry* const> /*batch*/, device::Lane& lane) override {
    return lane.queue().Wait();
  }

  device::BatchEntry entry_;
};

}  // namespace

void Devices::WhenStarted(std::string_view backend, WithBackend then) {
  if (backend == "auto" || backend == default_backend_.name()) return then(&default_backend_);
  if (const auto* known = std::ranges::find(engine::Backends::kNames, backend);
      known != engine::Backends::kNames.end()) {
    const std::scoped_lock lock(mutex_);
    Starter& starter = starters_[*known];
    if (!starter.thread.joinable()) {
      starter.thread = std::jthread([this, &starter, name = *known] {
        const absl::StatusOr<const Backend*> started = context_.backends().Get(name);
        std::unique_lock waiting_lock(mutex_);
        starter.done = true;
        std::vector<WithBackend> waiting = std::move(starter.waiting);
        waiting_lock.unlock();
        for (WithBackend& each : waiting) each(started);
      });
    }
    if (!starter.done) return starter.waiting.push_back(std::move(then));
  }
  then(context_.backends().Get(backend));
}

absl::StatusOr<device::Executor*> Devices::ExecutorOf(Device& device) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = executors_.find(&device); found != executors_.end()) {
    return found->second.get();
  }
  device::Executor::Options options{
      .lanes = {context_.ComputeLanesOf(device),
                device.is_host() ? 0 : models::Decoders::kJpegLanes},
      // One client gets half of the workers, and may so use every core.
      .workers = 2 * std::min(UsableCores(), 16),
      .borrow_thread = options_.borrow_thread};
  if (!device.is_host()) {
    // Generous, since a lane may also build a plan.
    const double seconds = options_.hang_seconds > 0
                               ? options_.hang_seconds
                               : std::max(60.0, 6 * context_.options().max_work_seconds);
    options.hang_timeout = device::FromSeconds(seconds);
  }
  ASSIGN_OR_RETURN(auto executor, device::Executor::Start(device, std::move(options)));
  return executors_.emplace(&device, std::move(executor)).first->second.get();
}

void Devices::Probe() {
  const std::scoped_lock lock(mutex_);
  for (const auto& [device, executor] : executors_) {
    if (device->is_host()) continue;
    auto probe = std::make_unique<ProbeJob>();
    device::Work work{.job = probe.get(), .call = std::make_shared<device::Call>()};
    work.done = [probe = std::move(probe)](device::BatchPlace) {};
    executor->Submit(std::move(work));
  }
}

absl::Status Devices::health() const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [device, executor] : executors_) RETURN_IF_ERROR(executor->health());
  return absl::OkStatus();
}

std::optional<Device::MemoryUse> Devices::gpu_memory() const {
  std::unique_lock lock(mutex_);
  for (const auto& [device, executor] : executors_) {
    if (device->is_host()) continue;
    lock.unlock();
    const absl::StatusOr<Device::MemoryUse> use = device->memory_use();
    return use.ok() ? std::optional(*use) : std::nullopt;
  }
  return std::nullopt;
}

}  // namespace convlane::core
