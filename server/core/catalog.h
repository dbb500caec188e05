// The Open Inference Protocol's calls about the server and its models.
#pragma once

#include "absl/status/statusor.h"
#include "proto/inference.pb.h"
#include "server/core/service.h"

namespace convlane::core {

// Thread-safe. Only loading and unloading take long.
class Catalog {
 public:
  // Threads that a transport needs for those two. Loads take turns, but one whose files hang waits
  // while others go on.
  static constexpr int kLoaders = 4;

  Catalog(Service& service, bool model_control, bool shared_memory)
      : repository_(service.repository()),
        metrics_(service.metrics()),
        readiness_(service.readiness()),
        model_control_(model_control),
        shared_memory_(shared_memory) {}

  absl::Status Answer(const inference::ServerLiveRequest&, inference::ServerLiveResponse&);
  absl::Status Answer(const inference::ServerReadyRequest&, inference::ServerReadyResponse&);
  absl::Status Answer(const inference::ServerMetadataRequest&, inference::ServerMetadataResponse&);
  absl::Status Answer(const inference::ModelReadyRequest&, inference::ModelReadyResponse&);
  absl::Status Answer(const inference::ModelMetadataRequest&, inference::ModelMetadataResponse&);
  absl::Status Answer(const inference::ModelConfigRequest&, inference::ModelConfigResponse&);
  absl::Status Answer(const inference::ModelStatisticsRequest&,
                      inference::ModelStatisticsResponse&);
  absl::Status Answer(const inference::RepositoryIndexRequest&,
                      inference::RepositoryIndexResponse&);
  absl::Status Answer(const inference::RepositoryModelLoadRequest&,
                      inference::RepositoryModelLoadResponse&);
  absl::Status Answer(const inference::RepositoryModelUnloadRequest&,
                      inference::RepositoryModelUnloadResponse&);

 private:
  absl::Status CheckModelControl() const;

  models::Repository& repository_;
  const metrics::Metrics& metrics_;
  const Readiness& readiness_;
  const bool model_control_;
  const bool shared_memory_;
};

}  // namespace convlane::core
