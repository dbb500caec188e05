#include "client/results/json.h"

#include <array>
#include <charconv>
#include <nlohmann/json.hpp>

#include "client/results/summary.h"

namespace convlane::results {
namespace {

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

Json AnswerJson(const client::Answer& answer);

template <class Points>
Json PointsJson(const Points& points) {
  Json list = Json::array();
  for (const auto& point : points) list.push_back(Numbers(point));
  return list;
}

Json JsonOf(const client::Finding& finding) {
  Json json = {
      {"class_id", finding.class_id}, {"label", finding.label}, {"score", Short(finding.score)}};
  if (finding.box) json["box"] = Numbers(*finding.box);
  if (finding.track_id) json["track_id"] = *finding.track_id;
  if (finding.corners) json["corners"] = PointsJson(*finding.corners);
  if (!finding.keypoints.empty()) json["keypoints"] = PointsJson(finding.keypoints);
  if (const auto& mask = finding.mask) {
    json["mask"] = {{"size", {mask->height, mask->width}},
                    {"counts", mask->counts},
                    {"region", Numbers(mask->region)}};
  }
  for (const auto& [model, answer] : finding.then) json["then"][model] = AnswerJson(answer);
  return json;
}

Json JsonOf(const client::NamedTensor& output) { return JsonOf(SummaryOf(output)); }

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

Json JsonOf(const client::Findings& findings) { return JsonOf(findings.list); }

Json JsonOf(const client::ClassMap& map) { return JsonOf(SharesOf(map)); }

Json JsonOf(const client::DenseMap& map) {
  Json json = JsonOf(SummaryOf(map));
  json["region"] = Numbers(map.region);
  return json;
}

Json JsonOf(const client::Text& text) {
  return {{"text", text.text}, {"score", Short(text.score)}};
}

Json JsonOf(const client::Embedding& embedding) {
  return {{"embedding", Numbers(embedding.values)}};
}

Json JsonOf(const client::Pose& pose) { return {{"keypoints", PointsJson(pose.keypoints)}}; }

Json AnswerJson(const client::Answer& answer) {
  return std::visit([](const auto& held) { return JsonOf(held); }, answer);
}

}  // namespace

std::string Dump(const Json& json, int indent) {
  // File names and labels need not be UTF-8.
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

double Short(double value) {
  std::array<char, 32> text{};
  std::from_chars(text.data(),
                  std::to_chars(text.begin(), text.end(), static_cast<float>(value)).ptr, value);
  return value;
}

Json ResultJson(const client::Answers& answers) {
  if (answers.size() == 1) return AnswerJson(answers[0]);
  Json list = Json::array();
  for (const client::Answer& answer : answers) list.push_back(AnswerJson(answer));
  return list;
}

Json TensorsJson(const std::vector<client::TensorInfo>& tensors) { return JsonOf(tensors); }

std::string ToJson(const client::Answers& answers) { return Dump(ResultJson(answers)); }

}  // namespace convlane::results
