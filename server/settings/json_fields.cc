#include "server/settings/json_fields.h"

#include <algorithm>

#include "text/quoted.h"

namespace convlane::models {
namespace {

// More are of no use in a message.
constexpr size_t kMostListed = 8;

}  // namespace

absl::Status JsonFields::Parse(std::string_view text) {
  simdjson::dom::object fields;
  const simdjson::error_code error =
      parsers_.emplace_back().parse(text.data(), text.size()).get(fields);
  if (error != simdjson::SUCCESS) {
    return Invalid(file_, " is not a JSON object: ", simdjson::error_message(error));
  }
  AddDefaults(fields);
  return absl::OkStatus();
}

std::optional<Json> JsonFields::Find(std::string_view key) {
  asked_.push_back(key);
  for (const simdjson::dom::object& fields : layers_) {
    Json value;
    if (fields[key].get(value) == simdjson::SUCCESS && !value.is_null()) return value;
  }
  return std::nullopt;
}

template <class T>
std::optional<T> JsonFields::Get(std::string_view key, std::string_view type) {
  const std::optional<Json> field = Find(key);
  if (!field) return std::nullopt;
  T value{};
  if (field->get(value) == simdjson::SUCCESS) return value;
  Refuse(key, absl::StrCat("it must be ", type));
  return std::nullopt;
}

template <class T>
std::vector<T> JsonFields::GetList(std::string_view key, std::string_view type) {
  std::vector<T> values;
  const std::optional<simdjson::dom::array> list = Get<simdjson::dom::array>(key, type);
  if (!list) return values;
  for (const Json element : *list) {
    if (element.get(values.emplace_back()) == simdjson::SUCCESS) continue;
    Refuse(key, absl::StrCat("it must be ", type));
    return {};
  }
  return values;
}

bool JsonFields::Flag(std::string_view key) {
  return Get<bool>(key, "true or false").value_or(false);
}

std::string_view JsonFields::Text(std::string_view key) {
  return Get<std::string_view>(key, "a string").value_or("");
}

std::optional<double> JsonFields::Number(std::string_view key) {
  return Get<double>(key, "a number");
}

std::vector<double> JsonFields::Numbers(std::string_view key) {
  const std::optional<Json> field = Find(key);
  if (field && field->is_number()) return {field->get_double().value_unsafe()};
  return GetList<double>(key, "a list of numbers");
}

std::vector<std::string_view> JsonFields::Texts(std::string_view key) {
  return GetList<std::string_view>(key, "a list of strings");
}

std::vector<std::string_view> JsonFields::Unread() const {
  std::vector<std::string_view> keys;
  for (const auto [key, value] : layers_.front()) {
    const bool is_off = value.is_null() || (value.is_bool() && !value.get_bool().value_unsafe());
    if (is_off || std::ranges::count(asked_, key) > 0) continue;
    // Steps first, so that none is lost to the limit.
    keys.insert(key.starts_with("do_") ? keys.begin() : keys.end(), key);
    if (keys.size() > kMostListed) keys.pop_back();
  }
  return keys;
}

std::string JsonFields::Cite(std::string_view key) {
  const std::optional<Json> field = Find(key);
  std::string value = field ? simdjson::minify(*field) : "missing";
  std::erase(value, '"');  // Quoted would escape each.
  return absl::StrCat(file_, ": ", Quoted(key, ""), " is ", Quoted(value, ""));
}

void JsonFields::Refuse(std::string_view key, std::string_view why) {
  refusals_.push_back(absl::StrCat(Cite(key), "; ", why));
}

}  // namespace convlane::models
