#include "server/metrics/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/ops/errors.h"

namespace convlane::metrics {
namespace {

using prometheus::Counter;
using prometheus::Histogram;
using prometheus::MetricFamily;
using prometheus::MetricType;

// Enough that a scrape sees a replaced version's last counts.
constexpr size_t kMaxRetiredModels = 16;
constexpr double kSecondsPerMicro = 1e-6;
const Histogram::BucketBoundaries kSecondsBuckets = {50e-6, 100e-6, 250e-6, 500e-6, 1e-3,  2e-3,
                                                     4e-3,  8e-3,   0.016,  0.033,  0.066, 0.125,
                                                     0.25,  0.5,    1,      2.5,    10};
const Histogram::BucketBoundaries kBatchBuckets = {1, 2, 4, 8, 16, 32, 64};

// Triton's reasons for a failure.
constexpr std::array kReasons = {"REJECTED", "CANCELED", "BACKEND", "OTHER"};

int ReasonOf(const Observation& observation) {
  switch (observation.code) {
    case absl::StatusCode::kResourceExhausted:
    case absl::StatusCode::kDeadlineExceeded:
    case absl::StatusCode::kAborted:
      return 0;
    case absl::StatusCode::kCancelled:
      return 1;
    default:
      return observation.batch.items > 0 ? 2 : 3;
  }
}

struct ModelRecord {
  ModelTotals totals;
  std::array<int64_t, kReasons.size()> failures{};
  int64_t waiting = 0;

  void Add(const Observation& observation) {
    totals.last_unix_ms = std::chrono::duration_cast<std::chrono::milliseconds>(
                              std::chrono::system_clock::now().time_since_epoch())
                              .count();
    totals.batches += observation.batch.first;
    if (observation.code != absl::StatusCode::kOk) {
      ++totals.failures;
      ++failures[ReasonOf(observation)];
      totals.failure_us += observation.total_us;
      return;
    }
    const device::Timing& timing = observation.timing;
    ++totals.successes;
    totals.items += observation.items;
    totals.success_us += observation.total_us;
    totals.queue_us += timing.queue_us;
    totals.input_us += timing.prepare_us + timing.decode_us + timing.upload_us;
    totals.compute_us += timing.compute_us;
    totals.output_us += timing.download_us;
  }
};

using ModelRecords = std::map<std::pair<std::string, std::string>, ModelRecord>;

// The series that dashboards and autoscalers made for Triton read.
void AppendTritonFamilies(const ModelRecords& records, std::vector<MetricFamily>& families) {
  const auto sample = [](const auto& key, double value) {
    return prometheus::ClientMetric{.label = {{"model", key.first}, {"version", key.second}},
                                    .counter = {value},
                                    .gauge = {value}};
  };
  const auto add = [&](const char* name, const char* help, auto field) {
    MetricFamily& family = families.emplace_back(name, help, MetricType::Counter);
    for (const auto& [key, record] : records) {
      family.metric.push_back(sample(key, static_cast<double>(record.totals.*field)));
    }
  };
  add("nv_inference_request_success", "Requests that succeeded.", &ModelTotals::successes);
  add("nv_inference_count", "Images inferred.", &ModelTotals::items);
  add("nv_inference_exec_count", "Batches run.", &ModelTotals::batches);
  add("nv_inference_request_duration_us", "Time in the server.", &ModelTotals::success_us);
  add("nv_inference_queue_duration_us", "Time spent waiting.", &ModelTotals::queue_us);
  add("nv_inference_compute_input_duration_us", "Time preparing, decoding and uploading.",
      &ModelTotals::input_us);
  add("nv_inference_compute_infer_duration_us", "Time computing.", &ModelTotals::compute_us);
  add("nv_inference_compute_output_duration_us", "Time downloading.", &ModelTotals::output_us);

  MetricFamily& waiting = families.emplace_back("nv_inference_pending_request_count",
                                                "Requests that wait to run.", MetricType::Gauge);
  for (const auto& [key, record] : records) {
    waiting.metric.push_back(sample(key, static_cast<double>(record.waiting)));
  }

  MetricFamily& failures = families.emplace_back("nv_inference_request_failure",
                                                 "Requests that failed.", MetricType::Counter);
  for (const auto& [key, record] : records) {
    for (size_t reason = 0; reason < kReasons.size(); ++reason) {
      failures.metric.push_back(sample(key, static_cast<double>(record.failures[reason])));
      failures.metric.back().label.push_back({"reason", kReasons[reason]});
    }
  }
}

void AppendLevels(const Levels& levels, std::vector<MetricFamily>& families) {
  const auto add = [&](const char* name, const char* help, int64_t value) {
    families.emplace_back(name, help, MetricType::Gauge)
        .metric.push_back({.gauge = {static_cast<double>(value)}});
  };
  add("convlane_requests_in_flight", "Requests admitted and not yet answered.",
      levels.admitted_requests);
  add("convlane_admitted_bytes", "Bytes of those requests and of their results.",
      levels.admitted_bytes);
  add("convlane_unsent_bytes", "Bytes of replies that wait to be read.", levels.unsent_bytes);
  add("convlane_video_decoders", "Streams that have a video decoder.", levels.decoders);
  add("convlane_video_decoder_bytes", "Memory of those decoders.", levels.decoder_bytes);
  add("convlane_trackers", "Trackers of open streams.", levels.trackers);
  const auto add_models = [&](const char* name, const char* help, bool Levels::Model::* field) {
    MetricFamily& family = families.emplace_back(name, help, MetricType::Gauge);
    for (const Levels::Model& model : levels.models) {
      family.metric.push_back({.label = {{"model", model.name}, {"version", model.version}},
                               .gauge = {model.*field ? 1.0 : 0.0}});
    }
  };
  add_models("convlane_model_ready", "1 if it takes requests.", &Levels::Model::ready);
  add_models("convlane_model_load_failed", "1 if its latest files did not load.",
             &Levels::Model::failed);
  if (!levels.gpu_memory) return;
  add("convlane_gpu_memory_used_bytes", "GPU memory in use, by any process.",
      levels.gpu_memory->used_bytes);
  add("convlane_gpu_memory_total_bytes", "The GPU's memory.", levels.gpu_memory->total_bytes);
}

class PrometheusMetrics : public Metrics {
 public:
  explicit PrometheusMetrics(IsServed is_served) : is_served_(std::move(is_served)) {}

  void Observe(const Labels& labels, const Observation& observation) override {
    const std::scoped_lock lock(mutex_);
    ++answered_;
    if (!labels.model.empty() && !observation.is_skipped) RecordOf(labels).Add(observation);
    auto found = series_.find(labels);
    if (found == series_.end()) found = series_.emplace(labels, MakeSeries(labels)).first;
    Series& series = found->second;

    Counter*& requests = series.requests[observation.code];
    if (requests == nullptr) {
      prometheus::Labels with_status = series.labels;
      with_status["status"] = absl::StatusCodeToString(observation.code);
      requests = &requests_.Add(with_status);
    }
    requests->Increment();
    series.received.Increment(static_cast<double>(observation.request_bytes));
    series.sent.Increment(static_cast<double>(observation.reply_bytes));

    const device::Timing& timing = observation.timing;
    if (observation.batch.first) {
      series.batch_size.Observe(observation.batch.items);
      series.busy.Increment(timing.compute_us * kSecondsPerMicro);
    }
    // A skipped picture would make the model look fast.
    if (observation.code != absl::StatusCode::kOk || observation.is_skipped) return;
    series.total.Observe(observation.total_us * kSecondsPerMicro);
    series.queue.Observe(timing.queue_us * kSecondsPerMicro);
    series.compute.Observe(timing.compute_us * kSecondsPerMicro);
    for (size_t stage = 0; stage < kStages.size(); ++stage) {
      series.stages[stage]->Increment(timing.*kStages[stage].second * kSecondsPerMicro);
    }
  }

  void AddWaiting(const Labels& labels, int requests) override {
    if (labels.model.empty()) return;
    const std::scoped_lock lock(mutex_);
    RecordOf(labels).waiting += requests;
  }

  ModelTotals TotalsOf(const std::string& model, const std::string& version) const override {
    const std::scoped_lock lock(mutex_);
    const auto found = models_.find({model, version});
    return found == models_.end() ? ModelTotals{} : found->second.totals;
  }

  Connections& connections() override { return connections_; }
  Video& video() override { return video_; }

  int64_t answered() const override {
    const std::scoped_lock lock(mutex_);
    return answered_;
  }

  absl::StatusOr<std::unique_ptr<http::Server>> Serve(const std::string& address,
                                                      std::function<Levels()> levels) override {
    auto server = http::Server::Start(
        address, [this, levels = std::move(levels)](std::string_view path) -> http::Reply {
          if (path == "/metrics") {
            return {.body = prometheus::TextSerializer().Serialize(Collect(levels())),
                    .content_type = "text/plain; version=0.0.4; charset=utf-8"};
          }
          // The Open Inference Protocol's paths.
          if (path == "/v2/health/live") return {};
          if (path == "/v2/health/ready") return {.status = levels().ready ? 200 : 503};
          return {404, "the paths are /metrics, /v2/health/live and /v2/health/ready\n"};
        });
    if (server.ok()) return server;
    return About(absl::StrCat("cannot serve metrics on ", address), server.status());
  }

 private:
  static constexpr std::array kStages = {std::pair{"queue", &device::Timing::queue_us},
                                         std::pair{"prepare", &device::Timing::prepare_us},
                                         std::pair{"decode", &device::Timing::decode_us},
                                         std::pair{"upload", &device::Timing::upload_us},
                                         std::pair{"compute", &device::Timing::compute_us},
                                         std::pair{"download", &device::Timing::download_us}};

  struct Series {
    prometheus::Labels labels;
    Counter& received;
    Counter& sent;
    Counter& busy;
    Histogram& total;
    Histogram& queue;
    Histogram& compute;
    Histogram& batch_size;
    std::array<Counter*, kStages.size()> stages{};
    std::map<absl::StatusCode, Counter*> requests;
  };

  std::vector<MetricFamily> Collect(const Levels& levels) const {
    std::vector<MetricFamily> families = registry_.Collect();
    AppendLevels(levels, families);
    const std::scoped_lock lock(mutex_);
    if (!models_.empty()) AppendTritonFamilies(models_, families);
    return families;
  }

  ModelRecord& RecordOf(const Labels& labels) {
    const ModelRecords::key_type key(labels.model, labels.version);
    if (const auto found = models_.find(key); found != models_.end()) return found->second;
    DropRetiredModels();
    return models_[key];
  }

  void DropRetiredModels() {
    std::vector<ModelRecords::iterator> retired;
    for (auto each = models_.begin(); each != models_.end(); ++each) {
      const auto& [model, version] = each->first;
      if (each->second.waiting == 0 && !is_served_(model, version)) retired.push_back(each);
    }
    std::ranges::sort(retired, std::greater(),
                      [](auto each) { return each->second.totals.last_unix_ms; });
    for (; retired.size() > kMaxRetiredModels; retired.pop_back()) {
      std::erase_if(series_, [&](const auto& entry) {
        const auto& [labels, series] = entry;
        if (std::pair(labels.model, labels.version) != retired.back()->first) return false;
        Unregister(series);
        return true;
      });
      models_.erase(retired.back());
    }
  }

  void Unregister(const Series& series) {
    received_.Remove(&series.received);
    sent_.Remove(&series.sent);
    busy_.Remove(&series.busy);
    total_.Remove(&series.total);
    queue_.Remove(&series.queue);
    compute_.Remove(&series.compute);
    batch_size_.Remove(&series.batch_size);
    for (Counter* stage : series.stages) stages_.Remove(stage);
    for (const auto& [code, requests] : series.requests) requests_.Remove(requests);
  }

  Series MakeSeries(const Labels& names) {
    prometheus::Labels labels = {{"operation", names.operation},
                                 {"model", names.model},
                                 {"version", names.version},
                                 {"backend", names.backend}};
    std::erase_if(labels, [](const auto& label) { return label.second.empty(); });
    Series series{.labels = labels,
                  .received = received_.Add(labels),
                  .sent = sent_.Add(labels),
                  .busy = busy_.Add(labels),
                  .total = total_.Add(labels, kSecondsBuckets),
                  .queue = queue_.Add(labels, kSecondsBuckets),
                  .compute = compute_.Add(labels, kSecondsBuckets),
                  .batch_size = batch_size_.Add(labels, kBatchBuckets)};
    for (size_t stage = 0; stage < kStages.size(); ++stage) {
      labels["stage"] = kStages[stage].first;
      series.stages[stage] = &stages_.Add(labels);
    }
    return series;
  }

  prometheus::Family<Counter>& Counters(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry_);
  }
  prometheus::Family<Histogram>& Histograms(const char* name, const char* help) {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(registry_);
  }

  const IsServed is_served_;
  prometheus::Registry registry_;
  Connections connections_{registry_};
  Video video_{registry_};
  prometheus::Family<Counter>& requests_ =
      Counters("convlane_requests_total", "Requests answered.");
  prometheus::Family<Counter>& received_ =
      Counters("convlane_received_bytes_total", "Bytes of requests.");
  prometheus::Family<Counter>& sent_ = Counters("convlane_sent_bytes_total", "Bytes of replies.");
  prometheus::Family<Counter>& busy_ =
      Counters("convlane_busy_seconds_total", "Compute time, counted once for each batch.");
  prometheus::Family<Counter>& stages_ =
      Counters("convlane_stage_seconds_total", "Successful requests' time in each stage.");
  prometheus::Family<Histogram>& total_ =
      Histograms("convlane_request_duration_seconds", "A successful request's time in the server.");
  prometheus::Family<Histogram>& queue_ =
      Histograms("convlane_queue_duration_seconds", "A successful request's time spent waiting.");
  prometheus::Family<Histogram>& compute_ = Histograms(
      "convlane_compute_duration_seconds", "The compute time of a successful request's batch.");
  prometheus::Family<Histogram>& batch_size_ =
      Histograms("convlane_batch_size", "Images in a batch.");

  mutable std::mutex mutex_;
  std::map<Labels, Series> series_;
  ModelRecords models_;
  int64_t answered_ = 0;
};

}  // namespace

std::unique_ptr<Metrics> Metrics::Make(IsServed is_served) {
  return std::make_unique<PrometheusMetrics>(std::move(is_served));
}

}  // namespace convlane::metrics
