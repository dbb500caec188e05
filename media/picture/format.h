// Tells a file's format by its first bytes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace convlane {

enum class PictureFormat : uint8_t { kJpeg, kPng, kWebp, kBmp, kTiff };

inline constexpr std::string_view kPictureFormats = "JPEG, PNG, WebP, BMP or TIFF";
// These functions look no further.
inline constexpr size_t kFormatBytes = 512;

std::string_view ToString(PictureFormat format);

std::optional<PictureFormat> DetectPictureFormat(std::span<const std::byte> file);

bool IsVideo(std::span<const std::byte> file);

// For a well-known format that is not read, what it is and what to do: "is a GIF; convert it
// to...".
std::optional<std::string> DescribeOtherFormat(std::span<const std::byte> file);

}  // namespace convlane
