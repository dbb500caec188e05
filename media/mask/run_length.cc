#include "media/mask/run_length.h"

#include <algorithm>
#include <cstddef>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace convlane::mask {
namespace {

// A number is signed, and each character holds five of its bits, the lowest first.
constexpr int kFirstCharacter = '0';
constexpr int kDigitBits = 5;
constexpr int kMore = 1 << kDigitBits;
constexpr int kSign = kMore / 2;
constexpr int kMaxDigits = 7;
// Each later run is written as its difference from the last run of its kind.
constexpr size_t kPlainRuns = 3;

void AppendNumber(int64_t number, std::string& text) {
  for (bool more = true; more;) {
    const auto digit = static_cast<int>(number & (kMore - 1));
    number >>= kDigitBits;
    more = number != ((digit & kSign) != 0 ? -1 : 0);
    text += static_cast<char>(kFirstCharacter + digit + (more ? kMore : 0));
  }
}

absl::StatusOr<int64_t> ConsumeNumber(std::string_view& text) {
  int64_t number = 0;
  for (int digits = 0; digits < kMaxDigits && !text.empty(); ++digits) {
    const int code = text.front() - kFirstCharacter;
    if (code < 0 || code >= 2 * kMore) break;
    text.remove_prefix(1);
    number |= int64_t{code % kMore} << (kDigitBits * digits);
    if ((code & kMore) != 0) continue;
    return (code & kSign) != 0 ? number - (int64_t{kMore} << (kDigitBits * digits)) : number;
  }
  return absl::InvalidArgumentError("a mask's counts are not in COCO's compressed form");
}

}  // namespace

void Encoder::Append(bool is_set, int64_t pixels) {
  if (pixels == 0) return;
  if (is_set != (runs_.size() % 2 == 0)) runs_.push_back(0);
  runs_.back() += pixels;
}

std::string Encoder::Counts() const {
  std::string counts;
  for (size_t i = 0; i < runs_.size(); ++i) {
    AppendNumber(runs_[i] - (i < kPlainRuns ? 0 : runs_[i - 2]), counts);
  }
  return counts;
}

std::string Encode(std::span<const uint8_t> pixels, int height, int width) {
  Encoder encoder;
  for (int64_t x = 0; x < width; ++x) {
    for (int64_t y = 0; y < height; ++y) encoder.Append(pixels[y * width + x] != 0, 1);
  }
  return encoder.Counts();
}

absl::StatusOr<std::vector<int64_t>> DecodeRuns(std::string_view counts, int height, int width) {
  if (std::min(height, width) < 0 || std::max(height, width) > kMaxSide) {
    return absl::InvalidArgumentError(
        absl::StrCat("a mask is ", width, "x", height, "; each side must be from 0 to ", kMaxSide));
  }
  std::vector<int64_t> runs;
  int64_t pixels_left = int64_t{height} * width;
  while (!counts.empty() && pixels_left >= 0) {
    ASSIGN_OR_RETURN(int64_t run, ConsumeNumber(counts));
    if (runs.size() >= kPlainRuns) run += runs[runs.size() - 2];
    if (run < 0) return absl::InvalidArgumentError("a mask's counts hold a negative run");
    runs.push_back(run);
    pixels_left -= run;
  }
  if (pixels_left == 0) return runs;
  return absl::InvalidArgumentError(
      absl::StrCat("a mask's counts do not add up to its size, ", width, "x", height));
}

absl::StatusOr<std::vector<uint8_t>> Decode(std::string_view counts, int height, int width) {
  ASSIGN_OR_RETURN(const std::vector<int64_t> runs, DecodeRuns(counts, height, width));
  std::vector<uint8_t> pixels(int64_t{height} * width);
  int64_t begin = 0;
  for (size_t i = 0; i < runs.size(); begin += runs[i++]) {
    if (i % 2 == 0) continue;
    for (int64_t at = begin; at < begin + runs[i]; ++at) {
      pixels[at % height * width + at / height] = 1;
    }
  }
  return pixels;
}

}  // namespace convlane::mask
