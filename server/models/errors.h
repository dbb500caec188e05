// Refusals, for requests and settings.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace convlane::models {

template <class... Pieces>
absl::Status Invalid(const Pieces&... pieces) {
  return absl::InvalidArgumentError(absl::StrCat(pieces...));
}

// Someone else's text, cut short and made safe for a message or a log.
std::string Quoted(std::string_view text);

// NaN is in no range.
inline absl::Status CheckRange(std::string_view field, double value, double least, double most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return Invalid(field, " is ", value, "; it must be from ", least, " to ", most);
}

}  // namespace convlane::models
