// COCO's run-length coding of a mask. Its pixels are taken down each column in turn, and the runs
// alternate between clear and set ones, beginning with clear. `counts` is their compressed text.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace convlane::mask {

inline constexpr int kMaxSide = 1 << 15;

// Codes a mask that need never be held whole.
class Encoder {
 public:
  void Append(bool is_set, int64_t pixels);  // The next pixels, column by column.
  std::string Counts() const;

 private:
  std::vector<int64_t> runs_ = {0};
};

// `pixels` lie row by row, and are set where they are not 0.
std::string Encode(std::span<const uint8_t> pixels, int height, int width);

// Each refuses a side above kMaxSide, and counts that are malformed or hold another size.
absl::StatusOr<std::vector<int64_t>> DecodeRuns(std::string_view counts, int height, int width);
// Row by row, as 0 and 1.
absl::StatusOr<std::vector<uint8_t>> Decode(std::string_view counts, int height, int width);

}  // namespace convlane::mask
