// The readers of each layout of a detector's outputs, and what they share.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "server/answers/detect/head.h"

namespace convlane::models {

// Each fills in `head`, or says what contradicts its layout.
absl::Status ReadYoloHead(const Settings& settings, const Trial& trial, DetectorHead& head);
absl::Status ReadYunetHead(const Settings& settings, const Trial& trial, DetectorHead& head);
absl::Status ReadNanodetHead(const Settings& settings, const Trial& trial, DetectorHead& head);
absl::Status ReadScrfdHead(const Settings& settings, const Trial& trial, DetectorHead& head);
absl::Status ReadDetrHead(const Settings& settings, const Trial& trial, DetectorHead& head);
absl::Status ReadRtdetrHead(const Settings& settings, const Trial& trial, DetectorHead& head);

// For a head that names its classes, where nothing says how many there are.
inline constexpr int kClassesIfUnknown = 8192;

// The first frame of an output with three axes.
class HeadValues {
 public:
  HeadValues(const Tensor& output, bool channels_first)
      : values_(output.ToFloats()),
        anchors_(static_cast<int>(output.shape()[channels_first ? 2 : 1])),
        channels_(static_cast<int>(output.shape()[channels_first ? 1 : 2])),
        channels_first_(channels_first) {}

  int anchors() const { return anchors_; }
  int channels() const { return channels_; }
  float at(int anchor, int channel) const {
    return values_[channels_first_ ? channel * anchors_ + anchor : anchor * channels_ + channel];
  }

 private:
  std::vector<float> values_;
  int anchors_;
  int channels_;
  bool channels_first_;
};

// Refuses scores outside 0 to 1, and classes that `op` does not have.
absl::Status CheckScores(const HeadValues& head, const Detect& op);

Detect::Grid GridOf(int stride, const PrepareFrame& input);
// Sets the grids that have `anchors` cells in all.
absl::Status FitGrids(const settings::Detect& spec, const PrepareFrame& input, int64_t anchors,
                      Detect& op);

}  // namespace convlane::models
