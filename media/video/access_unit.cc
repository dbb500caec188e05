#include "media/video/access_unit.h"

#include <algorithm>
#include <bit>
#include <string>

#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "kernels/ops/errors.h"

namespace convlane::video {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kStartCode = "\0\0\1"sv;

// Zero past the end.
unsigned ByteAt(std::string_view bytes, size_t at) {
  return at < bytes.size() ? static_cast<uint8_t>(bytes[at]) : 0;
}

uint32_t WordAt(std::string_view bytes, size_t at) {
  uint32_t bits = 0;
  for (size_t i = 0; i < 4; ++i) bits = bits << 8 | ByteAt(bytes, at + i);
  return bits;
}

// Of the Exp-Golomb code with which `bits` begin.
int CodeLength(uint32_t bits) { return 2 * std::countl_zero(bits) + 1; }

// An H.264 picture parameter set's entropy_coding_mode_flag, which follows two ids (7.3.2.2).
bool UsesCabac(std::string_view unit) {
  uint32_t bits = WordAt(unit, 1);
  for (int id = 0; id < 2; ++id) bits = CodeLength(bits) < 32 ? bits << CodeLength(bits) : 0;
  return bits >> 31 != 0;
}

// An SEI message's type or size.
size_t ReadSeiNumber(std::string_view bytes, size_t& at) {
  size_t number = 0;
  for (; ByteAt(bytes, at) == 255; ++at) number += 255;
  return number + ByteAt(bytes, at++);
}

// The recovery_frame_cnt of an H.264 SEI unit's recovery point (D.1.8).
std::optional<int> RecoveryCount(std::string_view unit) {
  constexpr size_t kRecoveryPoint = 6;
  const std::string bytes = absl::StrReplaceAll(unit.substr(1), {{"\0\0\3"sv, "\0\0"sv}});
  for (size_t at = 0; at + 2 < bytes.size();) {
    const size_t type = ReadSeiNumber(bytes, at);
    const size_t size = ReadSeiNumber(bytes, at);
    if (type == kRecoveryPoint) {
      const uint32_t bits = WordAt(bytes, at);
      const int length = CodeLength(bits);
      return length < 32 ? std::optional<int>((bits >> (32 - length)) - 1) : std::nullopt;
    }
    at += size;
  }
  return std::nullopt;
}

// Each returns whether the unit is the first slice of a picture or a field. In both codecs, the
// first bit after the unit's header says so.

bool NoteH264(std::string_view unit, AccessUnit& found) {
  enum : uint8_t { kSlice = 1, kIdrSlice = 5, kSei = 6, kSps = 7, kPps = 8 };  // Table 7-1.
  const unsigned type = ByteAt(unit, 0) & 0x1F;
  found.has_sequence_parameters |= type == kSps;
  if (type == kSei && !found.recovers_after) found.recovers_after = RecoveryCount(unit);
  if (type == kPps) found.uses_cabac = UsesCabac(unit);
  found.ends_in_slice = type == kSlice || type == kIdrSlice;
  if (!found.ends_in_slice) return false;
  found.has_slices = true;
  found.is_reference |= (ByteAt(unit, 0) & 0x60) != 0;
  if (type == kIdrSlice) {
    found.recovers_after = 0;
    found.is_closed = true;
  }
  return ByteAt(unit, 1) >= 0x80;
}

bool NoteH265(std::string_view unit, AccessUnit& found) {
  enum : uint8_t {
    kRaslN = 8,
    kRaslR = 9,
    kBla = 16,
    kIdr = 19,
    kCra = 21,
    kSps = 33
  };  // Table 7-1.
  const unsigned header = ByteAt(unit, 0) << 8 | ByteAt(unit, 1);
  const unsigned type = header >> 9 & 0x3F;
  found.ends_in_slice = type <= kCra;
  if ((header >> 3 & 0x3F) != 0) return false;  // A further layer, such as alpha.
  found.has_sequence_parameters |= type == kSps;
  if (type > kCra) return false;
  found.has_slices = found.is_reference = true;
  found.is_leading = type == kRaslN || type == kRaslR;
  if (type >= kBla) found.recovers_after = 0;
  found.is_closed = type >= kIdr && type < kCra;
  return ByteAt(unit, 2) >= 0x80;
}

// H.265's video parameter set and H.264's sequence parameter set mean nothing in the other codec.
bool IsOfTheOther(Codec codec, std::string_view unit) {
  return codec == Codec::kH264 ? unit.starts_with("\x40\x01") : (ByteAt(unit, 0) & 0x9F) == 7;
}

}  // namespace

absl::StatusOr<AccessUnit> ReadAccessUnit(Codec codec, std::string_view packet) {
  const size_t zeros = std::min(packet.find_first_not_of('\0'), packet.size());
  if (zeros < 2 || ByteAt(packet, zeros) != 1) {
    return Invalid(
        "the packet does not begin with a start code; it must be in Annex B form, which "
        "FFmpeg's filters h264_mp4toannexb and hevc_mp4toannexb make of an MP4 file's");
  }
  const bool is_h264 = codec == Codec::kH264;
  AccessUnit found;
  int pictures = 0;
  for (const std::string_view unit : absl::StrSplit(packet.substr(zeros + 1), kStartCode)) {
    if (unit.empty()) continue;
    if (IsOfTheOther(codec, unit)) {
      return Invalid("parameter codec is ", is_h264 ? "h264" : "h265", ", but the packet is ",
                     is_h264 ? "H.265" : "H.264");
    }
    pictures += is_h264 ? NoteH264(unit, found) : NoteH265(unit, found);
  }
  if (pictures > (is_h264 ? 2 : 1)) {  // H.264's two fields may come together.
    return Invalid("the packet holds ", pictures, " pictures; each needs a packet of its own");
  }
  if (!found.has_slices) found.recovers_after.reset();
  return found;
}

}  // namespace convlane::video
