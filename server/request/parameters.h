// Reads a request's parameters, and refuses those that would have no effect.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/request/request.h"

namespace convlane::models {

// What a parameter is for. It explains the refusal of a request to which it does not apply.
struct ParameterUse {
  std::string_view name;
  std::string_view is_for;
  std::vector<std::string_view> synonyms;  // What other programs call it.
};

// Ask it only for the parameters that apply: it remembers the names, which must outlive it.
class ParameterReader {
 public:
  explicit ParameterReader(const Parameters& given) : given_(given) {}

  bool Has(std::string_view name) const { return given_.contains(name); }  // This does not ask.
  const Parameter* Find(std::string_view name);

  // Each gives `otherwise` for a parameter that is absent. Any value may come as a string.
  std::optional<std::string> Text(std::string_view name);
  absl::StatusOr<bool> Flag(std::string_view name, bool otherwise = false);
  absl::StatusOr<double> Number(std::string_view name, double least, double most, double otherwise);
  absl::StatusOr<int> Integer(std::string_view name, int least, int most, int otherwise);
  // An index into `choices`, whose case does not matter.
  absl::StatusOr<int> Choice(std::string_view name, std::initializer_list<std::string_view> choices,
                             int otherwise);

  // Refuses a request's parameter that was not asked for, unless every request may have it.
  absl::Status RefuseOthers(std::span<const ParameterUse> all) const;
  // Likewise for those of one of its inputs or outputs.
  absl::Status RefuseOthersOnTensor() const;

 private:
  const Parameters& given_;
  std::vector<std::string_view> asked_;
};

}  // namespace convlane::models
