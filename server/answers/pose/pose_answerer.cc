// Answers a frame that shows one person, or one object, with its keypoints.

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "absl/status/status_macros.h"
#include "kernels/ops/vision/frame_placement.h"
#include "server/answers/kinds.h"
#include "server/answers/pixel_answerer.h"
#include "server/answers/pose/peak_refiner.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

using graph::Graph;
using graph::Value;
using settings::Pose;

// OpenCV has fixed weights for smaller ones.
constexpr int kLeastBlurKernel = 11;
constexpr int kMostBlurKernel = 31;

// The libraries put a keypoint whose score is not positive at this cell, outside the map.
constexpr double kNowhere = -1;

struct Keypoint {
  double x = 0;  // In the network's input.
  double y = 0;
  float score = 0;
};

class PoseAnswerer : public Answerer {
 public:
  std::vector<TensorSpec> outputs() const final { return {{"keypoints", "FP32", {points_, 3}}}; }
  absl::StatusOr<Question> Ask(ParameterReader& /*parameters*/) const final {
    return Question{.answer = std::bind_front(&PoseAnswerer::Keypoints, this)};
  }

 protected:
  explicit PoseAnswerer(int64_t points) : points_(points) {}

  int64_t points() const { return points_; }

 private:
  // `index` counts through the points of all frames.
  virtual Keypoint KeypointAt(int64_t index, const Seen& seen,
                              std::span<const Tensor> results) const = 0;

  Answer Keypoints(const Seen& seen, std::span<const Tensor> results) const {
    const auto in_frame = [](double coordinate, const AxisPlacement& axis) {
      return static_cast<float>((coordinate - axis.origin) * axis.to_frame);
    };
    std::vector<float> values;
    for (int64_t index = 0; index < std::ssize(seen.frames) * points_; ++index) {
      const Keypoint point = KeypointAt(index, seen, results);
      if (!std::isfinite(point.x + point.y + point.score)) return NonFinite(index / points_);
      const Placement& placement = seen.frames[index / points_].placement;
      values.insert(values.end(),
                    {in_frame(point.x, placement.x), in_frame(point.y, placement.y), point.score});
    }
    return std::vector{ForEachFrame("keypoints", seen, Tensor::Floats({std::ssize(values)}, values),
                                    {points_, 3})};
  }

  int64_t points_;
};

// Only the cells around each peak are downloaded.
class HeatMapPose : public PoseAnswerer {
 public:
  HeatMapPose(const Pose& spec, OutputLayout layout, ImageSize map)
      : PoseAnswerer(layout.channels),
        decoding_(spec.decoding()),
        refiner_(spec.decoding(), spec.blur_kernel()),
        channels_last_(layout.channels_last),
        map_(map) {}

  std::string Describe() const override {
    return absl::StrCat(points(), " keypoints from heat maps, by ", Pose::Decoding_Name(decoding_));
  }

  absl::Status AddOutputs(Graph& graph, Value table, const PrepareFrame& input,
                          std::span<const Value> network_outputs) const override {
    Value maps = network_outputs[0];
    if (channels_last_) {
      ASSIGN_OR_RETURN(maps, graph.Transposed(maps, {0, 3, 1, 2}));
    }
    const Dims shape = graph.type(maps).shape();
    if (shape[2] != map_.height || shape[3] != map_.width) {
      return Invalid("for pose the network's input must keep one size, and not become ",
                     input.width, "x", input.height);
    }
    ASSIGN_OR_RETURN(
        maps, graph.Reshaped(maps, {graph.type(table).dim(0), points(), shape[2] * shape[3]}));
    ASSIGN_OR_RETURN(const Value peaks, AddPeakOutputs(graph, "heat map", maps, 2));
    std::vector<int64_t> steps;
    const int radius = refiner_.radius();
    for (int64_t y = -radius; y <= radius; ++y) {
      for (int64_t x = -radius; x <= radius; ++x) steps.push_back(y * map_.width + x);
    }
    const Value around = graph.AddConstant(Tensor::Ints({1, 1, std::ssize(steps)}, steps));
    ASSIGN_OR_RETURN(const Value cells, graph.Apply(Elementwise{Function::kAdd}, {peaks, around}));
    ASSIGN_OR_RETURN(const Value windows, graph.Apply(Gather{.axis = 2}, {maps, cells}));
    return AddOutputAs(graph, "windows", windows, DType::kFloat32);
  }

 private:
  Keypoint KeypointAt(int64_t index, const Seen& seen,
                      std::span<const Tensor> results) const override {
    const int peak = results[0].values<int32_t>()[index];
    Keypoint point = {kNowhere, kNowhere, results[1].values<float>()[index]};
    if (point.score > 0) {
      const int64_t size = results[2].shape()[2];
      const PeakWindow window = {.map_width = map_.width,
                                 .map_height = map_.height,
                                 .x = peak % map_.width,
                                 .y = peak / map_.width,
                                 .cells = results[2].values<float>().subspan(index * size, size)};
      const PeakRefiner::Offset offset = refiner_.OffsetOf(window);
      point.x = window.x + offset.x;
      point.y = window.y + offset.y;
    }
    // Unbiased, the last cell lies on the last pixel.
    const double last = decoding_ == Pose::UDP || decoding_ == Pose::VITPOSE ? 1 : 0;
    point.x *= (seen.input_width - last) / (map_.width - last);
    point.y *= (seen.input_height - last) / (map_.height - last);
    return point;
  }

  Pose::Decoding decoding_;
  PeakRefiner refiner_;
  bool channels_last_;
  ImageSize map_;
};

// Two outputs score each keypoint's positions across and down.
class SimccPose : public PoseAnswerer {
 public:
  SimccPose(int64_t points, int x_output, double bins_per_pixel)
      : PoseAnswerer(points), x_output_(x_output), bins_per_pixel_(bins_per_pixel) {}

  std::string Describe() const override { return absl::StrCat(points(), " keypoints by SimCC"); }

  absl::Status AddOutputs(Graph& graph, Value /*table*/, const PrepareFrame& /*input*/,
                          std::span<const Value> network_outputs) const override {
    RETURN_IF_ERROR(AddPeakOutputs(graph, "x", network_outputs[x_output_], 2).status());
    return AddPeakOutputs(graph, "y", network_outputs[1 - x_output_], 2).status();
  }

 private:
  Keypoint KeypointAt(int64_t index, const Seen& /*seen*/,
                      std::span<const Tensor> results) const override {
    const float x_score = results[1].values<float>()[index];
    const float y_score = results[3].values<float>()[index];
    const float score = std::isfinite(x_score + y_score) ? std::min(x_score, y_score) : NAN;
    const auto coordinate = [&](const Tensor& bins) {
      return (score > 0 ? bins.values<int32_t>()[index] : kNowhere) / bins_per_pixel_;
    };
    return {coordinate(results[0]), coordinate(results[2]), score};
  }

  int x_output_;
  double bins_per_pixel_;
};

MadeAnswerer MakeSimccPose(const Pose& spec, const Trial& trial) {
  if (spec.decoding() != Pose::MSRA || spec.has_blur_kernel()) {
    return Invalid("decoding and blur_kernel are for heat maps, but the network gives SimCC");
  }
  const int x_output = trial.names[1] == "simcc_x" ? 1 : 0;
  const Dims& x = trial.outputs[x_output].shape();
  const Dims& y = trial.outputs[1 - x_output].shape();
  const double bins_per_pixel = static_cast<double>(x[2]) / trial.prepare.width;
  if (x[0] != y[0] || x[1] != y[1] ||
      std::abs(bins_per_pixel * trial.prepare.height - static_cast<double>(y[2])) > 1) {
    return Invalid("the network's outputs are ", ToString(x), " and ", ToString(y),
                   "; SimCC's are [N, keypoints, bins] for x and then y, with bins in proportion "
                   "to the input's ",
                   trial.prepare.width, "x", trial.prepare.height);
  }
  return std::make_unique<SimccPose>(x[1], x_output, bins_per_pixel);
}

MadeAnswerer MakePoseAnswerer(const Settings& settings, const Trial& trial) {
  const Pose& spec = settings.values.pose();
  RETURN_IF_ERROR(CheckRange("decoding", spec.decoding(), Pose::Decoding_MIN, Pose::Decoding_MAX));
  const auto is_floats = [&](size_t output, int rank) {
    return output < trial.outputs.size() && trial.outputs[output].type().rank() == rank &&
           IsFloat(trial.outputs[output].dtype());
  };
  if (is_floats(0, 3) && is_floats(1, 3)) return MakeSimccPose(spec, trial);
  const TensorType& type = trial.outputs.front().type();
  if (!is_floats(0, 4) || type.dim(2) < 2) {
    return Invalid("the network's first output is ", ToString(type),
                   "; for pose it must be heat maps, [N, keypoints, H, W], or SimCC's x");
  }
  if (spec.decoding() == Pose::MSRA && spec.has_blur_kernel()) {
    return Invalid("blur_kernel has no effect with MSRA decoding");
  }
  RETURN_IF_ERROR(CheckRange("blur_kernel", spec.blur_kernel(), kLeastBlurKernel, kMostBlurKernel));
  if (spec.blur_kernel() % 2 == 0) {
    return Invalid("blur_kernel is ", spec.blur_kernel(), "; it must be odd");
  }
  ASSIGN_OR_RETURN(const OutputLayout layout, OutputLayout::Of(trial));
  const int rows = layout.channels_last ? 1 : 2;
  const ImageSize map = {static_cast<int>(type.dim(rows + 1)), static_cast<int>(type.dim(rows))};
  return std::make_unique<HeatMapPose>(spec, layout, map);
}

}  // namespace

AnswerKind PoseAnswers() { return {.task = "pose", .make = MakePoseAnswerer}; }

}  // namespace convlane::models
