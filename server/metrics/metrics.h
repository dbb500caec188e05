// Counts requests, for Prometheus and for the protocol's statistics.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend/device.h"
#include "server/device/work.h"
#include "server/metrics/connections.h"
#include "server/metrics/http_server.h"
#include "server/metrics/video.h"

namespace convlane::metrics {

// Each set of them has series of its own, so none may be text from a client.
struct Labels {
  std::string operation = "unknown";
  std::string model;
  std::string version;
  std::string backend;

  auto operator<=>(const Labels&) const = default;
};

// A request that has been answered.
struct Observation {
  absl::StatusCode code = absl::StatusCode::kOk;
  bool is_skipped = false;  // It succeeded with no job.
  double total_us = 0;
  device::Timing timing;
  device::BatchPlace batch;
  int items = 0;
  int64_t request_bytes = 0;
  int64_t reply_bytes = 0;
};

// Sums since the server started. The stages are those of requests that succeeded.
struct ModelTotals {
  int64_t successes = 0;
  int64_t failures = 0;
  int64_t items = 0;
  int64_t batches = 0;
  int64_t last_unix_ms = 0;
  double success_us = 0;
  double failure_us = 0;
  double queue_us = 0;
  double input_us = 0;  // Preparing, decoding and uploading.
  double compute_us = 0;
  double output_us = 0;
};

// What is read at each scrape.
struct Levels {
  struct Model {
    std::string name;
    std::string version;
    bool ready = false;
    bool failed = false;  // Its latest files did not load. Older ones may still serve.
  };

  bool ready = false;  // For probes.
  std::vector<Model> models;
  int64_t admitted_requests = 0;
  int64_t admitted_bytes = 0;
  int64_t unsent_bytes = 0;
  int64_t decoders = 0;
  int64_t decoder_bytes = 0;
  int64_t trackers = 0;
  std::optional<Device::MemoryUse> gpu_memory;
};

// Thread-safe.
class Metrics {
 public:
  using IsServed = std::function<bool(const std::string& model, const std::string& version)>;

  // Of models that are no longer served, only the latest few keep their series.
  static std::unique_ptr<Metrics> Make(IsServed is_served);
  virtual ~Metrics() = default;

  virtual void Observe(const Labels& labels, const Observation& observation) = 0;
  // Changes the count of a model's requests that wait to run.
  virtual void AddWaiting(const Labels& labels, int requests) = 0;
  virtual ModelTotals TotalsOf(const std::string& model, const std::string& version) const = 0;
  virtual int64_t answered() const = 0;  // Requests of any kind and outcome.
  virtual Connections& connections() = 0;
  virtual Video& video() = 0;

  // Serves /metrics and the probes at HOST:PORT, until the result goes, which is before this does.
  virtual absl::StatusOr<std::unique_ptr<http::Server>> Serve(const std::string& address,
                                                              std::function<Levels()> levels) = 0;
};

}  // namespace convlane::metrics
