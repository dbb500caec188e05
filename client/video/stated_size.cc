#include "client/video/stated_size.h"

#include <bit>
#include <cstring>
#include <fstream>
#include <string_view>

namespace convlane::watch {

int64_t StatedSize(const std::string& path) {
  char bytes[128] = {};
  std::ifstream(path, std::ios::binary).read(bytes, sizeof bytes);
  const std::string_view start(bytes, sizeof bytes);
  if (start.starts_with("RIFF")) {
    uint32_t rest = 0;
    std::memcpy(&rest, &bytes[4], sizeof rest);
    return rest == UINT32_MAX ? 0 : int64_t{8} + rest;
  }
  const size_t segment = start.substr(0, sizeof bytes - 8).find("\x18\x53\x80\x67");
  if (!start.starts_with("\x1a\x45\xdf\xa3") || segment == std::string_view::npos) return 0;
  // The number's leading zeros tell its length, and all ones mean that it is unknown.
  const std::string_view number = start.substr(segment + 4);
  const int length = std::countl_zero(static_cast<uint8_t>(number[0])) + 1;
  if (length > 8) return 0;
  const uint64_t unknown = (uint64_t{1} << (7 * length)) - 1;
  uint64_t rest = 0;
  for (const char byte : number.substr(0, length)) rest = rest << 8 | static_cast<uint8_t>(byte);
  return (rest & unknown) == unknown ? 0 : segment + 4 + length + (rest & unknown);
}

}  // namespace convlane::watch
