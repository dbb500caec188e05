// The Open Inference Protocol's calls about the server and its models.
#pragma once

#include <atomic>

#include "absl/status/statusor.h"
#include "proto/inference.pb.h"
#include "server/metrics/metrics.h"
#include "server/models/repository.h"

namespace convlane::rpc {

// Thread-safe. Only loading and unloading take long.
class Catalog {
 public:
  Catalog(models::Repository& repository, const metrics::Metrics& metrics, bool model_control)
      : repository_(repository), metrics_(metrics), model_control_(model_control) {}

  void SetNotReady() { ready_ = false; }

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
  const bool model_control_;
  std::atomic<bool> ready_ = true;
};

}  // namespace convlane::rpc
