#include "server/models/errors.h"

#include <utf8_validity.h>

#include "absl/strings/escaping.h"

namespace convlane::models {

std::string Quoted(std::string_view text) {
  constexpr size_t kMaxBytes = 80;
  const std::string_view start = text.substr(0, kMaxBytes);
  const size_t valid = utf8_range::SpanStructurallyValid(start);
  return absl::StrCat("'", absl::Utf8SafeCHexEscape(start.substr(0, valid)),
                      absl::CHexEscape(start.substr(valid)),
                      text.size() > kMaxBytes ? "...'" : "'");
}

}  // namespace convlane::models
