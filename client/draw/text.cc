#include "client/draw/text.h"

#include <array>
#include <bit>
#include <cstdint>

#include "absl/strings/str_format.h"

namespace convlane {
namespace {

bool Continues(char byte) { return (byte & 0xC0) == 0x80; }

// Takes the first character off `text`; or one byte, and gives -1.
int TakeCharacter(std::string_view& text) {
  constexpr std::array kLeast = {0, 0, 0x80, 0x800, 0x10000};  // By the number of bytes.
  const auto first = static_cast<uint8_t>(text[0]);
  text.remove_prefix(1);
  const size_t size = std::countl_one(first);
  if (size == 0) return first;
  if (size == 1 || size >= kLeast.size() || size - 1 > text.size()) return -1;
  int code = first & (0x7F >> size);
  for (const char byte : text.substr(0, size - 1)) {
    if (!Continues(byte)) return -1;
    code = code << 6 | (byte & 0x3F);
  }
  if (code < kLeast[size] || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) return -1;
  text.remove_prefix(size - 1);
  return code;
}

bool IsControl(int code) {
  const auto within = [&](int first, int last) { return code >= first && code <= last; };
  return within(0, 0x1F) || within(0x7F, 0x9F) || within(0x2028, 0x202E) ||
         within(0x2066, 0x2069) || within(0xFFFE, 0xFFFF);
}

}  // namespace

std::string Printable(std::string_view text) {
  std::string printable;
  while (!text.empty()) {
    const std::string_view before = text;
    const int code = TakeCharacter(text);
    if (code < 0) {
      printable += '?';
    } else if (IsControl(code)) {
      absl::StrAppendFormat(&printable, "\\u%04x", code);
    } else {
      printable += before.substr(0, before.size() - text.size());
    }
  }
  return printable;
}

std::string OneBytePerCharacter(std::string_view text) {
  std::string bytes(text);
  std::erase_if(bytes, Continues);
  return bytes;
}

}  // namespace convlane
