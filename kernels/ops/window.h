// One spatial axis of a convolution or a pool.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"

namespace convlane {

enum class AutoPad : uint8_t { kNotSet, kSameUpper, kSameLower, kValid };

// Output i reads the inputs i * stride - pad_before + tap * dilation. There is at least one
// output, and every such position fits in an int.
class Window {
 public:
  struct Spec {
    int64_t in = 0;
    int64_t taps = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t pad_before = 0;
    int64_t pad_after = 0;
    AutoPad auto_pad = AutoPad::kNotSet;  // Any other value refuses pads that are not 0.
    bool ceil_mode = false;               // As in ONNX's pools.
  };
  static absl::StatusOr<Window> Make(const Spec& spec);

  int in() const { return in_; }
  int out() const { return out_; }
  int taps() const { return taps_; }
  int stride() const { return stride_; }
  int dilation() const { return dilation_; }
  int pad_before() const { return pad_before_; }
  // As declared, or as auto_pad resolved it. With ceil_mode the last window may reach past it.
  int pad_after() const { return pad_after_; }
  int span() const { return (taps_ - 1) * dilation_ + 1; }
  // How far the last window reaches past the input; negative if it stops short.
  int overhang() const { return (out_ - 1) * stride_ + span() - pad_before_ - in_; }

  bool operator==(const Window&) const = default;

 private:
  Window() = default;

  int in_ = 0;
  int out_ = 0;
  int taps_ = 0;
  int stride_ = 0;
  int dilation_ = 0;
  int pad_before_ = 0;
  int pad_after_ = 0;
};

inline constexpr int kMaxSpatialAxes = 4;
using Windows = std::vector<Window>;  // Outermost axis first.

}  // namespace convlane
