#include "client/results/json.h"

#include <array>
#include <charconv>
#include <nlohmann/json.hpp>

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

Json ResultJson(const Result& result) {
  return std::visit([](const auto& held) { return JsonOf(held); }, result);
}

Json TensorsJson(const std::vector<client::TensorInfo>& tensors) { return JsonOf(tensors); }

std::string ToJson(const Result& result) { return Dump(ResultJson(result)); }

}  // namespace convlane::results
