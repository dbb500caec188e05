#include "kernels/ops/window.h"

#include <algorithm>
#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/ops/arithmetic.h"

namespace convlane {
namespace {

constexpr int64_t kMaxPosition = INT32_MAX;

absl::Status CheckRange(std::string_view field, int64_t value, int64_t least) {
  if (value >= least && value <= kMaxPosition) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(field, " is ", value, "; it must be at ",
                                                 value < least ? "least " : "most ",
                                                 value < least ? least : kMaxPosition));
}

}  // namespace

absl::StatusOr<Window> Window::Make(const Spec& spec) {
  // With each field within 31 bits, nothing below overflows 64.
  RETURN_IF_ERROR(CheckRange("the input size", spec.in, 1));
  RETURN_IF_ERROR(CheckRange("the kernel size", spec.taps, 1));
  RETURN_IF_ERROR(CheckRange("stride", spec.stride, 1));
  RETURN_IF_ERROR(CheckRange("dilation", spec.dilation, 1));
  RETURN_IF_ERROR(CheckRange("the pad before", spec.pad_before, 0));
  RETURN_IF_ERROR(CheckRange("the pad after", spec.pad_after, 0));
  if (spec.auto_pad != AutoPad::kNotSet && (spec.pad_before != 0 || spec.pad_after != 0)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "pads are ", spec.pad_before, " and ", spec.pad_after, "; with auto_pad they must be 0"));
  }

  const int64_t span = (spec.taps - 1) * spec.dilation + 1;
  int64_t before = spec.pad_before;
  int64_t after = spec.pad_after;
  if (spec.auto_pad == AutoPad::kSameUpper || spec.auto_pad == AutoPad::kSameLower) {
    const int64_t total =
        std::max<int64_t>(0, (CeilDiv(spec.in, spec.stride) - 1) * spec.stride + span - spec.in);
    before = spec.auto_pad == AutoPad::kSameUpper ? total / 2 : total - total / 2;
    after = total - before;
  }

  const int64_t padded = spec.in + before + after;
  const int64_t room = padded - span + (spec.ceil_mode ? spec.stride - 1 : 0);
  if (room < 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("the output is empty: the kernel spans ", span, " (size ", spec.taps,
                     ", dilation ", spec.dilation, ") but the padded input has only ", padded));
  }
  int64_t out = room / spec.stride + 1;
  // ONNX drops a last window that would start in the padding.
  if (spec.ceil_mode && (out - 1) * spec.stride >= spec.in + before) --out;
  RETURN_IF_ERROR(
      CheckRange("the padded input size", std::max(padded, (out - 1) * spec.stride + span), 1));

  Window window;
  window.in_ = static_cast<int>(spec.in);
  window.out_ = static_cast<int>(out);
  window.taps_ = static_cast<int>(spec.taps);
  window.stride_ = static_cast<int>(spec.stride);
  window.dilation_ = static_cast<int>(spec.dilation);
  window.pad_before_ = static_cast<int>(before);
  window.pad_after_ = static_cast<int>(after);
  return window;
}

}  // namespace convlane
