#include "text/quoted.h"

#include <utf8_validity.h>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/strip.h"

namespace convlane {

bool IsUtf8(std::string_view text) { return utf8_range::IsStructurallyValid(text); }

std::string Quoted(std::string_view text, std::string_view mark, size_t max_bytes) {
  const std::string_view start = text.substr(0, max_bytes);
  const size_t valid = utf8_range::SpanStructurallyValid(start);
  return absl::StrCat(mark, absl::Utf8SafeCHexEscape(start.substr(0, valid)),
                      absl::CHexEscape(start.substr(valid)), text.size() > max_bytes ? "..." : "",
                      mark);
}

std::string Sendable(std::string_view text) {
  // gRPC's clients take 8 kB of trailers, and escaping may triple a message.
  constexpr size_t kMaxBytes = 2000;
  const size_t valid = utf8_range::SpanStructurallyValid(text.substr(0, kMaxBytes));
  return absl::StrCat(text.substr(0, valid), valid < text.size() ? "..." : "");
}

std::string_view SecretIn(std::string_view file) {
  return absl::StripAsciiWhitespace(absl::StripPrefix(file, "\xEF\xBB\xBF"));
}

}  // namespace convlane
