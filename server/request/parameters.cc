#include "server/request/parameters.h"

#include <algorithm>
#include <cmath>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "text/quoted.h"
#include "text/suggestion.h"

namespace convlane::models {
namespace {

constexpr std::string_view kOfEveryRequest[] = {"backend", "newest_wins", "timeout", "timing"};

// Triton reserves these, and clients send them unasked. None can change an answer here.
constexpr std::string_view kTritons[] = {"binary_data_output",
                                         "headers",
                                         "priority",
                                         "sequence_end",
                                         "sequence_id",
                                         "sequence_start",
                                         "triton_enable_empty_final_response"};
// KServe's client sends these parameters of HTTP's over gRPC too.
constexpr std::string_view kTritonsOnTensors[] = {"binary_data", "binary_data_size"};

bool IsAmong(Names names, std::string_view name) { return std::ranges::count(names, name) > 0; }

std::string TextOf(const Parameter& parameter) {
  if (const bool* truth = std::get_if<bool>(&parameter)) return *truth ? "true" : "false";
  return std::visit([](const auto& value) { return absl::StrCat(value); }, parameter);
}

}  // namespace

const Parameter* ParameterReader::Find(std::string_view name) {
  if (!IsAmong(asked_, name)) asked_.push_back(name);
  const auto found = given_.find(name);
  return found == given_.end() ? nullptr : &found->second;
}

std::optional<std::string> ParameterReader::Text(std::string_view name) {
  const Parameter* parameter = Find(name);
  return parameter == nullptr ? std::nullopt : std::optional(TextOf(*parameter));
}

absl::StatusOr<bool> ParameterReader::Flag(std::string_view name, bool otherwise) {
  const std::optional<std::string> text = Text(name);
  bool value = otherwise;
  if (!text || absl::SimpleAtob(*text, &value)) return value;
  return Invalid("parameter ", name, " is ", Quoted(*text), "; it must be true or false");
}

absl::StatusOr<double> ParameterReader::Number(std::string_view name, double least, double most,
                                               double otherwise) {
  const Parameter* parameter = Find(name);
  if (parameter == nullptr) return otherwise;
  double value = 0;
  if (const auto* exact = std::get_if<double>(parameter)) {
    value = *exact;
  } else if (const std::string text = TextOf(*parameter); !absl::SimpleAtod(text, &value)) {
    return Invalid("parameter ", name, " is ", Quoted(text), "; it must be a number");
  }
  RETURN_IF_ERROR(CheckRange(absl::StrCat("parameter ", name), value, least, most));
  return value;
}

absl::StatusOr<int> ParameterReader::Integer(std::string_view name, int least, int most,
                                             int otherwise) {
  ASSIGN_OR_RETURN(const double value, Number(name, least, most, otherwise));
  if (value == std::floor(value)) return static_cast<int>(value);
  return Invalid("parameter ", name, " is ", value, "; it must be a whole number");
}

absl::StatusOr<int> ParameterReader::Choice(std::string_view name,
                                            std::initializer_list<std::string_view> choices,
                                            int otherwise) {
  const std::optional<std::string> text = Text(name);
  if (!text) return otherwise;
  const auto* choice = std::ranges::find_if(
      choices, [&](std::string_view known) { return absl::EqualsIgnoreCase(known, *text); });
  if (choice != choices.end()) return static_cast<int>(choice - choices.begin());
  return Invalid("parameter ", name, " is ", Quoted(*text), DidYouMean(*text, choices),
                 "; it must be one of ", absl::StrJoin(choices, ", "));
}

absl::Status ParameterReader::RefuseOthers(std::span<const ParameterUse> all) const {
  for (const auto& [name, value] : given_) {
    if (IsAmong(asked_, name) || IsAmong(kOfEveryRequest, name) || IsAmong(kTritons, name)) {
      continue;
    }
    std::vector<Synonym> synonyms;
    for (const ParameterUse& use : all) {
      if (use.name == name) {
        return Invalid("parameter ", name, " does not apply to this request: it is for ",
                       use.is_for);
      }
      for (const std::string_view theirs : use.synonyms) synonyms.push_back({theirs, use.name});
    }
    std::vector<std::string_view> taken = asked_;
    for (const std::string_view general : kOfEveryRequest) {
      if (!IsAmong(taken, general)) taken.push_back(general);
    }
    return Invalid("there is no parameter ", Quoted(name), DidYouMean(name, taken, synonyms),
                   "; this request takes ", ListNames(taken));
  }
  return absl::OkStatus();
}

absl::Status ParameterReader::RefuseOthersOnTensor() const {
  for (const auto& [name, value] : given_) {
    if (IsAmong(asked_, name) || IsAmong(kTritonsOnTensors, name)) continue;
    return Invalid("it has no parameter ", Quoted(name), DidYouMean(name, asked_),
                   "; parameters of frames and models belong among the request's own");
  }
  return absl::OkStatus();
}

}  // namespace convlane::models
