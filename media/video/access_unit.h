// What the headers of a packet's NAL units say, whichever decoder takes it.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"

namespace convlane::video {

enum class Codec : uint8_t { kH264, kH265 };

struct AccessUnit {
  bool has_slices = false;
  bool ends_in_slice = false;
  std::optional<bool> uses_cabac;  // Only noted for H.264, whose picture parameter sets say so.
  bool has_sequence_parameters = false;
  // Set for a key frame. This many more reference pictures make the stream whole again: 0, unless
  // the encoder refreshes the picture a strip at a time.
  std::optional<int> recovers_after;
  // No picture after this key frame refers to one before it.
  bool is_closed = false;
  bool is_reference = false;
  // H.265's RASL: it may refer to pictures before its key frame, and only its like may refer to it.
  bool is_leading = false;
};

// Refuses what is not one picture of that codec in Annex B form.
absl::StatusOr<AccessUnit> ReadAccessUnit(Codec codec, std::string_view packet);

}  // namespace convlane::video
