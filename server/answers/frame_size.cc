#include "server/answers/frame_size.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <vector>

#include "absl/status/status_macros.h"

namespace convlane::models {
namespace {

constexpr int64_t kMaxBytes = 256 << 20;

// The whole pixels of the frame's side that `cells` cover.
Extent Covered(const Extent& cells, int frame_side) {
  const double begin = std::clamp(std::round(cells.frame_begin), 0.0, frame_side - 1.0);
  const double end = std::clamp<double>(std::round(cells.frame_end), begin + 1, frame_side);
  return {0, static_cast<int64_t>(end - begin), begin, end};
}

// With pixels that are yet to be written.
absl::StatusOr<Shown> MakeResult(const Shown& map, const FrameFormat& frame, DType dtype,
                                 int64_t channels) {
  const Extent rows = Covered(map.rows, frame.height);
  const Extent columns = Covered(map.columns, frame.width);
  const Dims shape = {map.pixels.shape()[0], rows.size, columns.size, channels};
  const absl::StatusOr<TensorType> type = TensorType::Make(dtype, shape);
  if (!type.ok() || type->bytes() > kMaxBytes) {
    return absl::ResourceExhaustedError(absl::StrCat("with frame_size the answer would be ",
                                                     ToString(dtype), " ", ToString(shape),
                                                     "; the limit is ", kMaxBytes >> 20, " MiB"));
  }
  return Shown{Tensor(*type), rows, columns};
}

// Where a pixel's centre lies, counted from the centre of the first cell.
double PositionOf(int64_t pixel, const Extent& pixels, const Extent& cells, Sampling sampling) {
  if (sampling == Sampling::kStarts) {
    // In PyTorch's precision.
    const float scale = static_cast<float>(cells.size) / static_cast<float>(pixels.size);
    return std::floor(static_cast<float>(pixel) * scale);
  }
  if (sampling == Sampling::kCorners) {
    return static_cast<double>(pixel * (cells.size - 1)) /
           static_cast<double>(std::max<int64_t>(pixels.size - 1, 1));
  }
  const double centre = pixels.frame_begin + static_cast<double>(pixel) + 0.5;
  const double step = static_cast<double>(cells.size) / (cells.frame_end - cells.frame_begin);
  return (centre - cells.frame_begin) * step - 0.5;
}

// The cells that make up one pixel along one axis.
template <int kTaps>
struct Taps {
  std::array<int64_t, kTaps> cells;
  std::array<float, kTaps> weights;
};

// Keys' cubic, with PyTorch's and OpenCV's coefficient.
double Cubic(double distance) {
  constexpr double kA = -0.75;
  if (distance <= 1) return ((kA + 2) * distance - (kA + 3)) * distance * distance + 1;
  return kA * (((distance - 5) * distance + 8) * distance - 4);
}

// Linear for two taps, and cubic for four.
template <int kTaps>
std::vector<Taps<kTaps>> TapsOf(const Extent& pixels, const Extent& cells, Sampling sampling) {
  std::vector<Taps<kTaps>> all(pixels.size);
  for (int64_t pixel = 0; pixel < pixels.size; ++pixel) {
    const double position = PositionOf(pixel, pixels, cells, sampling);
    const int64_t first = static_cast<int64_t>(std::floor(position)) - (kTaps / 2 - 1);
    for (int tap = 0; tap < kTaps; ++tap) {
      const double distance = std::abs(position - static_cast<double>(first + tap));
      all[pixel].cells[tap] = std::clamp<int64_t>(first + tap, 0, cells.size - 1);
      all[pixel].weights[tap] = static_cast<float>(kTaps == 2 ? 1 - distance : Cubic(distance));
    }
  }
  return all;
}

template <int kTaps>
void Filter(const Shown& from, Sampling sampling, Shown& to) {
  const std::vector<Taps<kTaps>> rows = TapsOf<kTaps>(to.rows, from.rows, sampling);
  const std::vector<Taps<kTaps>> columns = TapsOf<kTaps>(to.columns, from.columns, sampling);
  const int64_t channels = from.pixels.shape()[3];
  const int64_t row_size = from.columns.size * channels;
  std::vector<float> blended(row_size);
  float* out = to.pixels.mutable_values<float>().data();
  for (int64_t frame = 0; frame < from.pixels.shape()[0]; ++frame) {
    const float* map = PartOf<float>(from.pixels, frame).data();
    for (const Taps<kTaps>& y : rows) {
      std::ranges::fill(blended, 0.0F);
      for (int tap = 0; tap < kTaps; ++tap) {
        const float* row = map + y.cells[tap] * row_size;
        const float weight = y.weights[tap];
        for (int64_t i = 0; i < row_size; ++i) blended[i] += weight * row[i];
      }
      for (const Taps<kTaps>& x : columns) {
        for (int64_t channel = 0; channel < channels; ++channel) {
          float sum = 0;
          for (int tap = 0; tap < kTaps; ++tap) {
            sum += x.weights[tap] * blended[x.cells[tap] * channels + channel];
          }
          *out++ = sum;
        }
      }
    }
  }
}

// Adjacent pixels that lie between the same two cells.
struct Run {
  int64_t begin = 0;
  int64_t end = 0;
};

std::vector<Run> RunsOf(std::span<const Taps<2>> taps) {
  std::vector<Run> runs;
  for (int64_t pixel = 0; pixel < std::ssize(taps); ++pixel) {
    if (pixel == 0 || taps[pixel].cells != taps[pixel - 1].cells) runs.push_back({.begin = pixel});
    runs.back().end = pixel + 1;
  }
  return runs;
}

// The classes that may win somewhere between four cells, of which there is usually one: a class
// cannot if its highest score there is below another's lowest.
class Contest {
 public:
  // The cells are top left, top right, bottom left and bottom right. A single channel competes, as
  // class 1, against `threshold`.
  void Open(const std::array<const float*, 4>& cells, int64_t channels, float threshold) {
    const auto scores_of = [&](int64_t channel) -> Scores {
      return {cells[0][channel], cells[1][channel], cells[2][channel], cells[3][channel]};
    };
    rivals_.clear();
    if (channels == 1) rivals_.push_back({0, {threshold, threshold, threshold, threshold}});
    float assured = channels == 1 ? threshold : -INFINITY;
    for (int64_t channel = 0; channel < channels; ++channel) {
      const Scores scores = scores_of(channel);
      if (std::ranges::max(scores) < assured) continue;
      assured = std::max(assured, std::ranges::min(scores));
      rivals_.push_back({channels == 1 ? 1 : static_cast<int>(channel), scores});
    }
    std::erase_if(rivals_,
                  [&](const Rival& rival) { return std::ranges::max(rival.scores) < assured; });
  }

  // The first of equals, at these fractions of the way to the right and down.
  int WinnerAt(float x, float y) const {
    int winner = rivals_.front().class_id;
    if (rivals_.size() == 1) return winner;
    float best = -INFINITY;
    for (const auto& [class_id, scores] : rivals_) {
      const float top = scores[0] + x * (scores[1] - scores[0]);
      const float bottom = scores[2] + x * (scores[3] - scores[2]);
      const float score = top + y * (bottom - top);
      if (score > best) winner = class_id;
      best = std::max(best, score);
    }
    return winner;
  }

 private:
  using Scores = std::array<float, 4>;
  struct Rival {
    int class_id;
    Scores scores;
  };

  std::vector<Rival> rivals_;
};

template <class Class>
void PickClasses(const Shown& from, float threshold, Shown& to) {
  const std::vector<Taps<2>> rows = TapsOf<2>(to.rows, from.rows, Sampling::kEdges);
  const std::vector<Taps<2>> columns = TapsOf<2>(to.columns, from.columns, Sampling::kEdges);
  const std::vector<Run> bands = RunsOf(rows);
  const std::vector<Run> stretches = RunsOf(columns);
  const int64_t channels = from.pixels.shape()[3];
  Contest contest;
  for (int64_t frame = 0; frame < from.pixels.shape()[0]; ++frame) {
    const float* scores = PartOf<float>(from.pixels, frame).data();
    const auto cell = [&](int64_t y, int64_t x) {
      return scores + (y * from.columns.size + x) * channels;
    };
    Class* out = &to.pixels.mutable_values<Class>()[frame * to.rows.size * to.columns.size];
    for (const Run& band : bands) {
      const auto [top, bottom] = rows[band.begin].cells;
      for (const Run& stretch : stretches) {
        const auto [left, right] = columns[stretch.begin].cells;
        contest.Open({cell(top, left), cell(top, right), cell(bottom, left), cell(bottom, right)},
                     channels, threshold);
        for (int64_t y = band.begin; y < band.end; ++y) {
          for (int64_t x = stretch.begin; x < stretch.end; ++x) {
            out[y * to.columns.size + x] =
                static_cast<Class>(contest.WinnerAt(columns[x].weights[1], rows[y].weights[1]));
          }
        }
      }
    }
  }
}

std::vector<int64_t> NearestCells(const Extent& pixels, const Extent& cells, Sampling sampling) {
  std::vector<int64_t> nearest(pixels.size);
  for (int64_t pixel = 0; pixel < pixels.size; ++pixel) {
    const int64_t cell = std::lround(PositionOf(pixel, pixels, cells, sampling));
    nearest[pixel] = std::clamp<int64_t>(cell, 0, cells.size - 1);
  }
  return nearest;
}

}  // namespace

ParameterUse FrameSizeUse() {
  return {kFrameSize, "a frame that is answered with a class map, masks or dense values"};
}

absl::StatusOr<Shown> ValuesAtFrameSize(const Shown& values, const FrameFormat& frame,
                                        MapFilter filter, Sampling sampling) {
  ASSIGN_OR_RETURN(Shown result,
                   MakeResult(values, frame, DType::kFloat32, values.pixels.shape()[3]));
  (filter == MapFilter::kBicubic ? Filter<4> : Filter<2>)(values, sampling, result);
  return result;
}

absl::StatusOr<Shown> ClassesAtFrameSize(const Shown& scores, const FrameFormat& frame,
                                         float threshold, DType dtype) {
  ASSIGN_OR_RETURN(Shown result, MakeResult(scores, frame, dtype, 1));
  (dtype == DType::kUint8 ? PickClasses<uint8_t> : PickClasses<int32_t>)(scores, threshold, result);
  return result;
}

absl::StatusOr<Shown> NearestAtFrameSize(const Shown& map, const FrameFormat& frame,
                                         Sampling sampling) {
  ASSIGN_OR_RETURN(Shown result, MakeResult(map, frame, map.pixels.dtype(), 1));
  const std::vector<int64_t> rows = NearestCells(result.rows, map.rows, sampling);
  const std::vector<int64_t> columns = NearestCells(result.columns, map.columns, sampling);
  VisitDType(map.pixels.dtype(), [&]<class T>(T) {
    T* out = result.pixels.mutable_values<T>().data();
    for (int64_t index = 0; index < map.pixels.shape()[0]; ++index) {
      const T* cells = PartOf<T>(map.pixels, index).data();
      for (const int64_t y : rows) {
        for (const int64_t x : columns) *out++ = cells[y * map.columns.size + x];
      }
    }
  });
  return result;
}

}  // namespace convlane::models
