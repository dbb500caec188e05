// Tells a slip in a settings file from a field of Triton's that has no meaning here.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace convlane::models {

struct UnknownField {
  // From what protobuf's text parser says of one. Nothing for any other complaint.
  static std::optional<UnknownField> In(std::string_view complaint);

  std::string name;
  std::string advice;  // " (did you mean 'preset'?)", or empty.
  // It seems meant for a setting that changes answers, so the model must not load without it.
  bool is_slip = false;
};

// " It must be one of A, B.", if protobuf's complaint is of an unknown value; otherwise nothing.
std::string ChoicesFor(std::string_view complaint);

}  // namespace convlane::models
