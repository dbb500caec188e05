#include "media/picture/jpeg_check.h"

#include <algorithm>
#include <cstdio>
#include <functional>
#include <span>
#include <utility>

// It needs <cstdio> first.
#include <jpeglib.h>

#include "absl/status/status_macros.h"
#include "kernels/ops/arithmetic.h"
#include "media/picture/codec.h"
#include "media/picture/jpeg_data.h"
#include "media/picture/jpeg_units.h"

namespace convlane {
namespace {

using Bytes = std::span<const uint8_t>;

// An encoder in hardware may write whole words, whatever their last bits hold.
constexpr size_t kWordBytes = 4;

absl::Status Damaged(std::string_view sign) { return DamagedPicture(PictureFormat::kJpeg, sign); }
absl::Status Zeroed() { return Damaged("zeros stand in place of some of its data"); }
absl::Status Surplus() { return Damaged("it has more data than its pixels take"); }

bool IsRestart(int marker) { return (marker & ~7) == kJpegFirstRestart; }

// The coded data up to a marker.
struct Interval {
  Bytes data;
  int marker = 0;  // 0 at the end of the file.

  static Interval Take(Bytes& rest, uint8_t* room) {
    uint8_t* end = room;
    int marker = TakeCodedData(rest, end);
    while (marker == 0xFF && !rest.empty()) {  // Any number of these may precede a marker.
      marker = rest[0];
      rest = rest.subspan(1);
      if (marker != 0) continue;
      *end++ = 0xFF;
      marker = TakeCodedData(rest, end);
    }
    return {{room, end}, marker == 0xFF ? 0 : marker};
  }

  // The bits from `position` to the end of their byte, which an encoder fills with ones.
  bool IsFilled(size_t position, uint8_t fill) const {
    return position % 8 == 0 || ((data[position / 8] ^ fill) & 0xFF >> position % 8) == 0;
  }
};

// Whether the bytes up to `end` are further units, as they are when some were repeated.
bool UnitsFollow(JpegUnits& units, const Interval& interval, size_t end) {
  const bool is_long = end > units.position_bits() / 8 + JpegCheck::kMaxPaddingBytes;
  while (units.position_bits() + 8 <= 8 * end) {
    if (!units.Skip(0)) return is_long && units.ran_out() && interval.marker == 0;
  }
  return interval.IsFilled(units.position_bits(), 0xFF);
}

// Some encoders end the last interval like the others, and a trailer may hold any marker by chance.
bool IntervalFollows(Bytes rest, uint8_t* room) {
  const auto [data, marker] = Interval::Take(rest, room);
  return !std::ranges::all_of(data, std::logical_not()) &&
         (marker == 0 || marker == kJpegEndOfImage || IsRestart(marker));
}

// A phone may write its own data where the end marker should be, and a camera its next frame.
// `rest` follows the interval's marker.
bool IsTrailer(Bytes surplus, int marker, Bytes rest) {
  // Coded data has a zero after each 0xFF. Other data would have shown a marker by the third.
  if (marker == kJpegEndOfImage || std::ranges::count(surplus, 0xFF) > 2) return false;
  while (!rest.empty() && rest.back() == 0) rest = rest.first(rest.size() - 1);
  const bool has_end_marker =
      rest.size() >= 2 && rest[rest.size() - 2] == 0xFF && rest.back() == kJpegEndOfImage;
  return !has_end_marker || marker == kJpegStartOfImage;
}

// What follows an interval's last unit must be padding, or at the picture's end a trailer.
absl::Status CheckSurplus(JpegUnits& units, const Interval& interval, Bytes rest, bool progressive,
                          bool ends_picture) {
  const size_t position = units.position_bits();
  const size_t used = CeilDiv(position, size_t{8});
  const Bytes surplus = interval.data.subspan(used);
  if (surplus.empty()) return absl::OkStatus();
  if (used >= kWordBytes &&
      std::ranges::all_of(interval.data.subspan(used - kWordBytes, kWordBytes + 1),
                          std::logical_not())) {
    return Zeroed();  // The last units were read from the padding.
  }
  if (std::ranges::count(surplus, surplus[0]) == std::ssize(surplus)) return absl::OkStatus();

  size_t end = interval.data.size();
  while (interval.data[end - 1] == 0) --end;
  if (!progressive && UnitsFollow(units, interval, end)) return Surplus();
  if (end - used <= kWordBytes) return absl::OkStatus();
  if (!interval.IsFilled(position, 0xFF) && !interval.IsFilled(position, 0)) return Surplus();
  if (ends_picture && IsTrailer(surplus, interval.marker, rest)) return absl::OkStatus();
  const bool may_pad = ends_picture || !progressive;
  return may_pad && end - used <= JpegCheck::kMaxPaddingBytes ? absl::OkStatus() : Surplus();
}

}  // namespace

bool JpegCheck::Covers(const jpeg_decompress_struct& jpeg) {
  return jpeg.arith_code == FALSE && jpeg.cur_comp_info[0]->quant_table != nullptr;
}

absl::Status JpegCheck::CountScan(const jpeg_decompress_struct& jpeg) {
  for (int c = 0; c < jpeg.comps_in_scan; ++c) {
    const bool is_again = std::exchange(was_scanned_[jpeg.cur_comp_info[c]->component_index], true);
    if (is_again && jpeg.progressive_mode == FALSE) return Surplus();
  }
  has_every_component_ = std::ranges::count(was_scanned_, true) == jpeg.num_components;
  is_complete_ = has_every_component_;
  // libjpeg has noted how many bits each coefficient will lack after this scan.
  for (int c = 0; jpeg.progressive_mode != FALSE && c < jpeg.num_components; ++c) {
    is_complete_ &= std::ranges::all_of(jpeg.coef_bits[c], std::logical_not());
  }
  return absl::OkStatus();
}

absl::Status JpegCheck::CheckScan(jpeg_decompress_struct& jpeg) {
  RETURN_IF_ERROR(CountScan(jpeg));
  Bytes rest(jpeg.src->next_input_byte, jpeg.src->bytes_in_buffer);
  if (data_ == nullptr) {
    data_ = std::make_unique_for_overwrite<uint8_t[]>(rest.size() + JpegUnits::kSlackBytes);
  }
  const bool progressive = jpeg.progressive_mode != FALSE;
  const int64_t count = int64_t{jpeg.MCUs_per_row} * jpeg.MCU_rows_in_scan;
  std::vector<uint64_t>& nonzero = nonzero_[jpeg.cur_comp_info[0]->component_index];
  if (progressive && jpeg.Ss > 0) nonzero.resize(count);
  JpegUnits units(jpeg, nonzero);

  const int64_t step = jpeg.restart_interval > 0 ? jpeg.restart_interval : count;
  Interval interval;
  for (int64_t first = 0; first < count; first += step) {
    interval = Interval::Take(rest, data_.get());
    std::fill_n(&data_[interval.data.size()], JpegUnits::kSlackBytes, 0);
    const bool is_last = first + step >= count;
    if (!is_last && interval.marker == 0) return PictureCutShort(PictureFormat::kJpeg);
    units.Restart(interval.data);
    for (int64_t unit = first; unit < std::min(first + step, count); ++unit) {
      if (units.Skip(unit)) continue;
      if (!units.ran_out()) return Damaged("it has a code that no picture gives");
      return interval.marker == 0 ? PictureCutShort(PictureFormat::kJpeg)
                                  : Damaged("some of its data is missing");
    }
    if (!progressive && !units.zeros_end_blocks() &&
        HasZeroedStretch(interval.data.first(units.position_bits() / 8))) {
      return Zeroed();
    }
    if (!is_last && interval.marker != kJpegFirstRestart + first / step % 8) {
      return Damaged("its restart markers are out of order");
    }
    RETURN_IF_ERROR(CheckSurplus(units, interval, rest, progressive, is_last && is_complete_));
  }
  if (IsRestart(interval.marker) && IntervalFollows(rest, data_.get())) return Surplus();
  if (is_complete_ && interval.marker == kJpegStartOfScan) return Surplus();
  // Less the last marker too: in a trailer, it is one only by chance.
  if (is_complete_ && interval.marker != 0) jpeg.src->bytes_in_buffer -= rest.size() + 2;
  return absl::OkStatus();
}

}  // namespace convlane
