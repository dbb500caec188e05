#include "media/picture/format.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace convlane {
namespace {

using namespace std::string_view_literals;

// "." in a signature stands for any byte.
bool Matches(std::string_view start, std::string_view signature) {
  return std::ranges::equal(start.substr(0, signature.size()), signature,
                            [](char got, char wanted) { return wanted == '.' || got == wanted; });
}

std::string_view StartOf(std::span<const std::byte> file) {
  return {reinterpret_cast<const char*>(file.data()), std::min(file.size(), kFormatBytes)};
}

struct PictureSignature {
  std::string_view signature;
  PictureFormat format;
};

constexpr auto kPictures = std::to_array<PictureSignature>({
    {"\xff\xd8\xff", PictureFormat::kJpeg},
    {"\x89PNG\r\n\x1a\n", PictureFormat::kPng},
    {"RIFF....WEBP", PictureFormat::kWebp},
    {"BM.............\0\0\0"sv, PictureFormat::kBmp},  // Its header's size tells it from text.
    {"II*\0"sv, PictureFormat::kTiff},
    {"MM\0*"sv, PictureFormat::kTiff},
    {"II+\0"sv, PictureFormat::kTiff},
    {"MM\0+"sv, PictureFormat::kTiff},
});

constexpr std::string_view kConvert = "convert it to JPEG or PNG";
constexpr std::string_view kRender = "render it as JPEG or PNG";
constexpr std::string_view kSplit =
    "send its frames, as `convlane infer MODEL FILE` does with one video";
constexpr std::string_view kUnpack = "unpack it first";
constexpr std::string_view kDecode = "send the file's own bytes";

struct OtherFormat {
  std::string_view signature;
  std::string_view name;
  std::string_view next_step;
};

// The first that matches counts.
constexpr auto kOthers = std::to_array<OtherFormat>({
    {"GIF8.a", "a GIF", kConvert},
    {"....ftypavi", "an AVIF picture", kConvert},
    {"....ftyphe", "a HEIC picture", kConvert},
    {"....ftypm.f1", "a HEIF picture (HEIC or AVIF)", kConvert},
    {"....ftypcrx", "a camera's raw file", kConvert},
    {"....ftypqt", "a QuickTime video", kSplit},
    {"....ftyp", "an MP4 video", kSplit},
    {"\x1a\x45\xdf\xa3", "a Matroska or WebM video", kSplit},
    {"RIFF....AVI ", "an AVI video", kSplit},
    {"FLV\1", "an FLV video", kSplit},
    {"\x30\x26\xb2\x75", "a WMV video", kSplit},
    {"YUV4MPEG2", "a Y4M video", kSplit},
    {"\0\0\1\xba"sv, "an MPEG video", kSplit},
    {"\0\0\1\xb3"sv, "an MPEG video", kSplit},
    {"\0\0\0\1"sv, "an H.264 or H.265 video", kSplit},
    {"....moov", "a QuickTime video", kSplit},
    {"....wide", "a QuickTime video", kSplit},
    {"....mdat", "a QuickTime video", kSplit},
    {"DKIF", "an IVF video", kSplit},
    {"DHAV", "a Dahua recorder's video", kSplit},
    {"IMKH", "a Hikvision recorder's video", kSplit},
    {"\x06\x0e\x2b\x34", "an MXF video", kSplit},
    {"\xff\x0a", "a JPEG XL picture", kConvert},
    {"....JXL ", "a JPEG XL picture", kConvert},
    {"....jP  ", "a JPEG 2000 picture", kConvert},
    {"\xff\x4f\xff\x51", "a JPEG 2000 picture", kConvert},
    {"8BPS", "a Photoshop file", kConvert},
    {"\x76\x2f\x31\x01", "an OpenEXR picture", kConvert},
    {"qoif", "a QOI picture", kConvert},
    {"\0\0\1\0"sv, "an ICO icon", kConvert},
    {"%PDF-", "a PDF", kRender},
    {"PK\3\4", "a ZIP archive, as a .npz file is", kUnpack},
    {"\x1f\x8b", "a gzip archive", kUnpack},
    {"\x93NUMPY", "a .npy file", "send the array that it holds"},
    {"/9j/", "a JPEG in base64", kDecode},
    {"iVBORw0KGgo", "a PNG in base64", kDecode},
    {"data:image/", "a data URL", kDecode},
    {"http://", "a URL", kDecode},
    {"https://", "a URL", kDecode},
    {"version https://git-lfs", "a Git LFS pointer", "run `git lfs pull`"},
});

// Those whose signature is not a fixed start.
std::optional<OtherFormat> FindLooseFormat(std::string_view start) {
  constexpr size_t kPacketBytes = 188;
  constexpr size_t kPreambleBytes = 128;
  if (start.size() > 2 && start[0] == 'P' && start[1] >= '1' && start[1] <= '7' &&
      absl::ascii_isspace(start[2])) {
    return OtherFormat{"", "a Netpbm picture (PBM, PGM or PPM)", kConvert};
  }
  if (start.size() > kPreambleBytes && start.substr(kPreambleBytes).starts_with("DICM")) {
    return OtherFormat{"", "a DICOM file", kConvert};
  }
  for (const size_t stamp_bytes : {0, 4}) {  // Camcorders put a time stamp before each packet.
    const auto has_packet = [&](size_t number) {
      const size_t at = number * (kPacketBytes + stamp_bytes) + stamp_bytes;
      return at < start.size() && start[at] == 'G';
    };
    if (has_packet(0) && has_packet(1) && has_packet(2)) {
      return OtherFormat{"", "an MPEG-TS video", kSplit};
    }
  }
  if (!absl::StripLeadingAsciiWhitespace(absl::StripPrefix(start, "\xEF\xBB\xBF"))
           .starts_with('<')) {
    return std::nullopt;
  }
  if (absl::StrContainsIgnoreCase(start, "<html")) {
    return OtherFormat{"", "an HTML page", "download the picture itself"};
  }
  if (absl::StrContains(start, "<svg")) return OtherFormat{"", "an SVG drawing", kRender};
  return std::nullopt;
}

std::optional<OtherFormat> FindOtherFormat(std::span<const std::byte> file) {
  const std::string_view start = StartOf(file);
  const auto* fixed = std::ranges::find_if(
      kOthers, [&](const OtherFormat& other) { return Matches(start, other.signature); });
  return fixed != kOthers.end() ? *fixed : FindLooseFormat(start);
}

}  // namespace

std::string_view ToString(PictureFormat format) {
  static constexpr std::array kNames = {"JPEG", "PNG", "WebP", "BMP", "TIFF"};
  return kNames[static_cast<int>(format)];
}

std::optional<PictureFormat> DetectPictureFormat(std::span<const std::byte> file) {
  for (const auto& [signature, format] : kPictures) {
    if (Matches(StartOf(file), signature)) return format;
  }
  return std::nullopt;
}

bool IsVideo(std::span<const std::byte> file) {
  const std::optional<OtherFormat> found = FindOtherFormat(file);
  return found && found->next_step == kSplit && !DetectPictureFormat(file);
}

std::optional<std::string> DescribeOtherFormat(std::span<const std::byte> file) {
  const std::optional<OtherFormat> found = FindOtherFormat(file);
  if (!found) return std::nullopt;
  return absl::StrCat("is ", found->name, "; ", found->next_step);
}

}  // namespace convlane
