// Reads the fields of another program's JSON file, and gathers what is wrong with them.
#pragma once

#include <simdjson.h>

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace convlane::models {

using Json = simdjson::dom::element;

// What it gives lasts as long as it does. A field that is null counts as absent.
class JsonFields {
 public:
  explicit JsonFields(std::string file) : file_(std::move(file)) {}

  // Adds an object whose fields count where those added earlier have none.
  absl::Status Parse(std::string_view text);
  void AddDefaults(simdjson::dom::object fields) { layers_.push_back(fields); }

  // It remembers `key`, which must outlive it.
  std::optional<Json> Find(std::string_view key);
  // Each takes a field of another type for absent, and refuses it.
  bool Flag(std::string_view key);
  std::string_view Text(std::string_view key);
  std::optional<double> Number(std::string_view key);
  std::vector<double> Numbers(std::string_view key);  // From one number, or a list.
  std::vector<std::string_view> Texts(std::string_view key);

  // Those of the first object that were never asked for, and are neither null nor false.
  std::vector<std::string_view> Unread() const;

  std::string Cite(std::string_view key);  // "config.json: 'crop_mode' is "border""
  void Refuse(std::string_view key, std::string_view why);
  const std::vector<std::string>& refusals() const { return refusals_; }

 private:
  template <class T>
  std::optional<T> Get(std::string_view key, std::string_view type);
  template <class T>
  std::vector<T> GetList(std::string_view key, std::string_view type);

  std::string file_;
  std::deque<simdjson::dom::parser> parsers_;  // They own the layers.
  std::vector<simdjson::dom::object> layers_;
  std::vector<std::string_view> asked_;
  std::vector<std::string> refusals_;
};

}  // namespace convlane::models
