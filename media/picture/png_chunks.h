// Walks over the chunks of a PNG file.
#pragma once

#include <png.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

namespace convlane {

class PngChunks {
 public:
  struct Chunk {
    std::string_view type;
    std::span<const std::byte> data;
    png_uint_32 checksum;  // Of the type and the data, which follows it in memory.
  };

  explicit PngChunks(std::span<const std::byte> file) : rest_(file.subspan(kSignatureBytes)) {}

  // Nothing at the end chunk, or at one that is cut short.
  std::optional<Chunk> Next() {
    if (rest_.size() < kFramingBytes) return std::nullopt;
    const size_t size = NumberAt(0);
    const std::string_view type(reinterpret_cast<const char*>(&rest_[4]), 4);
    if (size > rest_.size() - kFramingBytes || type == "IEND") return std::nullopt;
    const Chunk chunk = {type, rest_.subspan(8, size), NumberAt(8 + size)};
    rest_ = rest_.subspan(kFramingBytes + size);
    return chunk;
  }

  std::optional<Chunk> Find(std::string_view type) {
    std::optional<Chunk> chunk = Next();
    while (chunk && chunk->type != type) chunk = Next();
    return chunk;
  }

 private:
  static constexpr size_t kSignatureBytes = 8;
  static constexpr size_t kFramingBytes = 12;  // The size, the type and the checksum.

  png_uint_32 NumberAt(size_t offset) const {
    return png_get_uint_32(reinterpret_cast<png_const_bytep>(&rest_[offset]));
  }

  std::span<const std::byte> rest_;
};

}  // namespace convlane
