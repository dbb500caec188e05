#include <cstdint>

#include "media/picture/codec.h"

namespace convlane {

int ExifOrientation(std::span<const std::byte> tiff) {
  constexpr uint64_t kOrientationTag = 0x0112;
  constexpr uint64_t kLongType = 4;  // The standard says SHORT, but some editors write LONG.
  constexpr uint64_t kEntryBytes = 12;

  const bool big_endian = !tiff.empty() && tiff[0] == std::byte{'M'};
  const auto read = [&](uint64_t offset, int size) {  // Zero past the end.
    uint64_t value = 0;
    if (offset + size > tiff.size()) return value;
    for (int i = 0; i < size; ++i) {
      value = value << 8 | static_cast<uint64_t>(tiff[offset + (big_endian ? i : size - 1 - i)]);
    }
    return value;
  };

  if (read(2, 2) != 42) return 1;
  const uint64_t directory = read(4, 4);
  for (uint64_t i = 0, count = read(directory, 2); i < count; ++i) {
    const uint64_t entry = directory + 2 + i * kEntryBytes;
    if (read(entry, 2) != kOrientationTag) continue;
    const uint64_t orientation = read(entry + 8, read(entry + 2, 2) == kLongType ? 4 : 2);
    return orientation >= 1 && orientation <= 8 ? static_cast<int>(orientation) : 1;
  }
  return 1;
}

}  // namespace convlane
