// PrepareFrame's antialiased resize.
#pragma once

#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "kernels/ops/vision/frame_resampling.h"

namespace convlane::host {

// Makes one frame's result line by line: rows, or columns if IsTransposed(frame). Thread-safe.
class Resampler {
 public:
  using TakeLine = absl::FunctionRef<void(int index, std::span<Pixel> pixels)>;

  Resampler(const PrepareFrame& op, const FrameRow& frame);

  int lines() const { return passes_.down.result_size(); }
  void MakeLines(int begin, int end, TakeLine take) const;

 private:
  struct Weights {
    int first = 0;
    std::vector<int> values;
  };

  static Weights WeightsAt(const AxisFilter& filter, int i);
  template <class Reader>
  void MakeLines(Reader read, int begin, int end, TakeLine take) const;

  PrepareFrame op_;
  FrameRow frame_;
  Passes passes_;
  std::vector<Weights> across_;  // For each pixel of a line that is not padding.
};

}  // namespace convlane::host
