// Everything that serves requests, short of a transport.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/backend/memory_pool.h"
#include "server/core/admission.h"
#include "server/core/devices.h"
#include "server/core/janitor.h"
#include "server/core/readiness.h"
#include "server/metrics/metrics.h"
#include "server/operations/program_cache.h"
#include "server/repository/repository.h"

namespace convlane::core {

// Thread-safe.
class Service {
 public:
  struct Options {
    device::Context::Options context;
    cuda::Options cuda;
    Devices::Options devices;
    std::filesystem::path models;  // None if empty.
    double reload_seconds = 1;     // 0 never looks at the folder again.
    Admission::Limits admission;
    int64_t host_plan_cache_bytes = INT64_MAX;  // A further bound, if the CPU is the default.
  };

  // Returns once the default back end has started, whose health can then be watched.
  static absl::StatusOr<std::unique_ptr<Service>> Start(const Options& options);
  // Called once, before any request. Returns when the models are warm.
  absl::Status Load();
  // Finishes the work that was admitted.
  ~Service();

  Admission& admission() { return admission_; }
  metrics::Metrics& metrics() { return *metrics_; }
  device::Context& context() { return *context_; }
  Devices& devices() { return *devices_; }
  operations::ProgramCache& programs() { return programs_; }
  models::Repository& repository() { return *repository_; }
  Readiness& readiness() { return readiness_; }
  std::string_view jpeg_decoder() const { return jpeg_decoder_; }  // The default back end's.

  // The memory that frames are received into. Called once.
  absl::StatusOr<std::shared_ptr<MemoryPool>> MakeFramePool(int64_t bytes);

  // A transport gives each of its connections a number.
  std::shared_ptr<Admission::Account> AccountOf(uint64_t connection);
  bool has_calls() const;  // Whether any account is in use.

  metrics::Levels levels() const;

 private:
  explicit Service(const Options& options);

  void StartJanitor();
  void NoteModelsChanged(const models::Repository& repository);

  // Each member may be used by those below it.
  const Options options_;
  mutable std::mutex mutex_;
  engine::Backends backends_;
  Admission admission_;
  std::map<uint64_t, std::weak_ptr<Admission::Account>> accounts_;
  std::unique_ptr<metrics::Metrics> metrics_;
  std::optional<device::Context> context_;
  models::Decoders decoders_;
  std::string_view jpeg_decoder_;
  operations::ProgramCache programs_;
  Readiness readiness_;
  std::weak_ptr<MemoryPool> pageable_frames_;
  std::unique_ptr<Janitor> janitor_;
  std::unique_ptr<models::Repository> repository_;
  std::optional<Devices> devices_;
};

}  // namespace convlane::core
