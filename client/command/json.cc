#include "client/command/json.h"

#include <charconv>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"

namespace convlane::command {
namespace {

using Json = nlohmann::ordered_json;

std::string Dump(const Json& json, int indent = -1) {
  // File names and labels need not be UTF-8.
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

// The double with a float's shortest digits: 0.3, not 0.30000001192092896.
double Short(double value) {
  std::array<char, 32> text{};
  std::from_chars(text.data(),
                  std::to_chars(text.begin(), text.end(), static_cast<float>(value)).ptr, value);
  return value;
}

Json Numbers(std::span<const float> values) {
  Json list = Json::array();
  for (const float value : values) list.push_back(Short(value));
  return list;
}

Json JsonOf(const client::TensorInfo& tensor) {
  return {{"name", tensor.name},
          {"datatype", tensor.datatype},
          {"shape", std::vector(tensor.shape.begin(), tensor.shape.end())}};
}

Json JsonOf(const TensorSummary& tensor) {
  Json json = JsonOf(static_cast<const client::TensorInfo&>(tensor));
  if (const auto& range = tensor.range) {
    json.update(
        {{"min", Short(range->min)}, {"mean", Short(range->mean)}, {"max", Short(range->max)}});
  }
  return json;
}

Json JsonOf(const client::Finding& finding) {
  Json json = {
      {"class_id", finding.class_id}, {"label", finding.label}, {"score", Short(finding.score)}};
  if (finding.box) json["box"] = Numbers(*finding.box);
  for (const std::vector<float>& point : finding.keypoints) {
    json["keypoints"].push_back(Numbers(point));
  }
  return json;
}

Json JsonOf(const ClassShare& share) {
  Json json = {{"class_id", share.class_id}};
  if (!share.label.empty()) json["label"] = share.label;
  json["share"] = Short(share.share);
  return json;
}

template <class Item>
Json JsonOf(const std::vector<Item>& items) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(JsonOf(item));
  return list;
}

Json JsonOf(const FrameFindings& frames) {
  Json list = Json::array();
  for (const client::Findings& frame : frames) list.push_back(JsonOf(frame.list));
  return frames.size() == 1 ? list[0] : list;
}

Json ResultJson(const Result& result) {
  return std::visit([](const auto& held) { return JsonOf(held); }, result);
}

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

std::string ToJson(const Result& result) { return Dump(ResultJson(result)); }

std::string ToJsonLine(const std::string& file, const absl::StatusOr<Result>& result) {
  if (!result.ok()) return Dump({{"file", file}, {"error", result.status().message()}});
  return Dump({{"file", file}, {"result", ResultJson(*result)}});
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
                    {"inputs", JsonOf(info.inputs)},
                    {"outputs", JsonOf(info.outputs)}});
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
