// Everything that serves requests, short of the network.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "kernels/backend/memory_pool.h"
#include "server/engine/backends.h"
#include "server/metrics/metrics.h"
#include "server/models/repository.h"
#include "server/operations/limits.h"
#include "server/rpc/janitor.h"
#include "server/rpc/readiness.h"
#include "server/schedule/admission.h"
#include "server/schedule/scheduler.h"

namespace convlane::operations {
class Executor;
}

namespace convlane::rpc {

// Thread-safe.
class Runtime {
 public:
  struct Options {
    std::string backend = "auto";
    cuda::Options cuda;
    std::filesystem::path models;  // None if empty.
    double reload_seconds = 1;     // 0 never looks at the folder again.
    int gpu_lanes = 3;
    double hang_seconds = 0;  // For a GPU's batch; 0 leaves it to the limit on work.
    schedule::Admission::Limits admission;
    operations::Limits operations;
    int64_t host_plan_cache_bytes = INT64_MAX;  // A further bound, if the CPU is the default.

    models::Options ForModels() const;
  };

  using WithBackend = absl::AnyInvocable<void(const absl::StatusOr<const Backend*>&)>;

  // Returns once the default back end has started, whose health can then be watched.
  static absl::StatusOr<std::unique_ptr<Runtime>> Start(const Options& options);
  // Called once, before any request. Returns when the models are warm.
  absl::Status Load();
  // Finishes the work that was admitted.
  ~Runtime();

  const Backend& default_backend() const { return *default_backend_; }
  schedule::Admission& admission() { return admission_; }
  metrics::Metrics& metrics() { return *metrics_; }
  operations::Executor& executor() { return *executor_; }
  models::Repository& repository() { return *repository_; }
  Readiness& readiness() { return readiness_; }

  // The memory that frames are received into. Called once.
  absl::StatusOr<std::shared_ptr<MemoryPool>> MakeFramePool(int64_t bytes);

  // Never waits: if the back end has yet to start, `then` is called later, on another thread. An
  // empty name and "auto" mean the default.
  void WhenStarted(std::string_view backend, WithBackend then);
  absl::StatusOr<schedule::Scheduler*> SchedulerOf(Device& device);
  std::shared_ptr<schedule::Admission::Account> AccountOf(uint64_t connection);
  bool has_calls() const;  // Whether any account is in use.

  // Never waits. Without it, health() knows only of the errors that a batch has met.
  void ProbeDevices();
  // Not OK once a device has failed for good, or hangs.
  absl::Status health() const;
  metrics::Levels levels() const;

 private:
  struct Starter {
    bool done = false;
    std::vector<WithBackend> waiting;
    std::jthread thread;
  };

  explicit Runtime(const Options& options);

  void StartJanitor();
  void NoteModelsChanged(const models::Repository& repository);

  // Each member may be used by those below it.
  const Options options_;
  mutable std::mutex mutex_;
  engine::Backends backends_;
  const Backend* default_backend_ = nullptr;
  schedule::Admission admission_;
  std::map<uint64_t, std::weak_ptr<schedule::Admission::Account>> accounts_;
  std::unique_ptr<metrics::Metrics> metrics_;
  std::unique_ptr<operations::Executor> executor_;
  Readiness readiness_;
  std::weak_ptr<MemoryPool> pageable_frames_;
  std::unique_ptr<Janitor> janitor_;
  std::unique_ptr<models::Repository> repository_;
  std::map<Device*, std::unique_ptr<schedule::Scheduler>> schedulers_;
  std::map<std::string_view, Starter> starters_;
};

}  // namespace convlane::rpc
