#include "client/command/json.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "client/results/json.h"

namespace convlane::command {
namespace {

using results::Dump;
using results::Json;
using results::Short;

Json RunJson(const load::Measurement& run, const load::Objectives& objectives) {
  Json json = {{run.load.fps ? "cameras" : "concurrency", run.load.clients}};
  if (run.load.fps) json["fps"] = *run.load.fps;
  json.update({{"streaming", run.load.streaming},
               {"duration_s", run.load.duration.count()},
               {"sent", run.sent},
               {"answered", run.answered},
               {"dropped", run.dropped},
               {"errors", Json::object()},
               {"frames_per_second", Short(run.frames_per_second)},
               {"latency_ms", nullptr},
               {"server_mean_ms", nullptr}});
  for (const auto& [status, errors] : run.errors) {
    json["errors"][status] = {{"count", errors.count}, {"first_message", errors.first_message}};
  }
  if (run.answered > 0) {
    json["latency_ms"] = {{"mean", Short(run.mean_ms)}, {"max", Short(run.max_ms)}};
    for (size_t i = 0; i < load::kPercentiles.size(); ++i) {
      json["latency_ms"][absl::StrFormat("p%g", load::kPercentiles[i])] =
          Short(run.percentiles_ms[i]);
    }
  }
  for (size_t i = 0; run.server_mean_ms && i < load::kStages.size(); ++i) {
    json["server_mean_ms"][load::kStages[i]] = Short((*run.server_mean_ms)[i]);
  }
  json["tester"] = {{"cpu_cores", Short(run.cpu_cores)},
                    {"send_lag_p99_ms", Short(run.send_lag_p99_ms)},
                    {"bottleneck", nullptr}};
  if (const auto reason = load::TesterBottleneck(run)) json["tester"]["bottleneck"] = *reason;
  json["misses"] = load::Misses(run, objectives);
  return json;
}

}  // namespace

std::string ToJsonLine(const std::string& file, const absl::StatusOr<client::Answers>& answers) {
  if (!answers.ok()) return Dump({{"file", file}, {"error", answers.status().message()}});
  Json json = {{"file", file}, {"result", results::ResultJson(*answers)}};
  const auto [truncated, cut] = client::OmissionsOf(*answers);
  if (truncated) json["truncated"] = true;
  if (!cut.empty()) json["cut"] = cut;
  return Dump(json);
}

std::string ToJson(std::span<const ModelEntry> models) {
  Json list = Json::array();
  for (const auto& [status, info] : models) {
    list.push_back({{"name", status.name},
                    {"version", status.version},
                    {"state", status.state},
                    {"reason", status.reason},
                    {"task", info.task},
                    {"backend", info.backend},
                    {"precision", info.precision},
                    {"inputs", results::TensorsJson(info.inputs)},
                    {"outputs", results::TensorsJson(info.outputs)}});
  }
  return Dump(list, 2);
}

std::string ToJson(const LoadReport& report) {
  Json json = {{"subject", report.subject}, {"payload", report.payload}, {"passed", report.passed}};
  if (report.most_cameras) json["most_cameras"] = *report.most_cameras;
  for (const load::Measurement& run : report.runs) {
    json["runs"].push_back(RunJson(run, report.objectives));
  }
  return Dump(json, 2);
}

}  // namespace convlane::command
