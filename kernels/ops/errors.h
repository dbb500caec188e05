// Builds refusals. Their messages reach users.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace convlane {

template <class... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// `status`, with "`subject`: " before its message if it is a failure.
inline absl::Status About(std::string_view subject, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(subject, ": ", status.message())};
}

// NaN is in no range.
absl::Status CheckRange(std::string_view field, auto value, auto least, auto most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return Invalid(field, " is ", value, "; it must be from ", least, " to ", most);
}

}  // namespace convlane
