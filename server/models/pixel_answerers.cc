// Answers a frame with bytes for each pixel: a class map, or a picture.

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/status/status_macros.h"
#include "kernels/ops/arithmetic.h"
#include "server/models/answerer.h"
#include "server/models/errors.h"
#include "server/models/wire.h"

namespace convlane::models {
namespace {

using graph::Graph;
using graph::Value;

constexpr int kMaxMapClasses = 256;

// The first output: NCHW, NHWC, or with no axis for a single channel.
struct OutputLayout {
  bool channels_last = false;
  int64_t channels = 1;

  static absl::StatusOr<OutputLayout> Of(const Trial& trial) {
    const TensorType& type = trial.outputs.front().type();
    if (type.rank() != 3 && type.rank() != 4) {
      return Invalid("the network's first output is ", ToString(type),
                     "; it must have a height and a width");
    }
    if (type.rank() == 3) return OutputLayout{};
    // Converters often change the input's layout alone. Then only the other has its proportions.
    const auto has_proportions = [&](bool last) {
      const int64_t height = trial.prepare.height;
      const int64_t width = trial.prepare.width;
      const int rows = last ? 1 : 2;
      return std::abs(type.dim(rows) * width - type.dim(rows + 1) * height) <= width + height;
    };
    bool last = trial.channels_last;
    if (!has_proportions(last) && has_proportions(!last)) last = !last;
    return OutputLayout{last, type.dim(last ? 3 : 1)};
  }

  absl::StatusOr<Value> ToNhwc(Graph& graph, Value output) const {
    const Dims shape = graph.type(output).shape();
    if (shape.size() == 3) return graph.Reshaped(output, {shape[0], shape[1], shape[2], 1});
    return channels_last ? output : graph.Transposed(output, {0, 2, 3, 1});
  }
};

// The part of an output's side that shows the frame.
struct Extent {
  int64_t begin;
  int64_t size;
};

Extent Shown(const AxisPlacement& axis, int input_size, int64_t output_size) {
  const int64_t begin = axis.begin * output_size / input_size;
  return {begin, CeilDiv(axis.end * output_size, input_size) - begin};
}

// The graph gives UINT8 [N, H, W, C] and, as bytes cannot show a NaN, the highest float of each
// row.
class PixelAnswerer : public Answerer {
 public:
  explicit PixelAnswerer(OutputLayout layout) : layout_(layout) {}

  bool needs_equal_frames() const final { return true; }

  absl::Status AddOutputs(Graph& graph, Value /*table*/, const PrepareFrame& /*input*/,
                          std::span<const Value> network_outputs) const final {
    ASSIGN_OR_RETURN(const Value values, layout_.ToNhwc(graph, network_outputs[0]));
    ASSIGN_OR_RETURN(const Value levels, AddLevels(graph, values));
    ASSIGN_OR_RETURN(const Value bytes, graph.Apply(Copy{}, {levels}, DType::kUint8));
    graph.AddOutput("pixels", bytes);
    ASSIGN_OR_RETURN(Value highest, graph.Apply(Reduce{Reduction::kMax, {2, 3}}, {values}));
    ASSIGN_OR_RETURN(highest, graph.Converted(highest, DType::kFloat32));
    graph.AddOutput("highest", highest);
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<WireTensor>> Answer(const Question& /*question*/, const Seen& seen,
                                                 std::span<const Tensor> results) const final {
    const int64_t frames = std::ssize(seen.frames);
    const Dims& full = results[0].shape();
    for (int64_t row = 0; row < frames * full[1]; ++row) {
      if (!std::isfinite(results[1].values<float>()[row])) return NonFinite(row / full[1]);
    }
    const FrameRow& frame = seen.frames.front();
    const Extent rows = Shown(frame.placement.y, seen.input_height, full[1]);
    const Extent columns = Shown(frame.placement.x, seen.input_width, full[2]);
    ASSIGN_OR_RETURN(const TensorType type,
                     TensorType::Make(DType::kUint8, {frames, rows.size, columns.size, full[3]}));
    const bool reverses = ReversesChannels(frame.format);
    const Tensor pixels = type == results[0].type() && !reverses
                              ? results[0]
                              : Cropped(results[0], type, rows.begin, columns.begin, reverses);

    const TensorSpec spec = outputs().front();
    const auto first = type.shape().begin() + 1;
    const Dims shape(seen.has_batch_axis ? first - 1 : first, first + spec.shape.size());
    return std::vector{ToWire(spec.name, pixels.Reshaped(shape))};
  }

 protected:
  int64_t channels() const { return layout_.channels; }

 private:
  // From the output as [N, H, W, C], what is to be rounded to bytes.
  virtual absl::StatusOr<Value> AddLevels(Graph& graph, Value values) const = 0;
  virtual bool ReversesChannels(const FrameFormat& /*frame*/) const { return false; }

  static Tensor Cropped(const Tensor& full, const TensorType& type, int64_t top, int64_t left,
                        bool reverses) {
    const Dims strides = View::Dense(full.type()).strides;
    const int64_t row_bytes = type.dim(2) * type.dim(3);
    Tensor cropped(type);
    std::byte* to = cropped.mutable_bytes().data();
    for (int64_t frame = 0; frame < type.dim(0); ++frame) {
      for (int64_t y = top; y < top + type.dim(1); ++y, to += row_bytes) {
        std::copy_n(&full.bytes()[frame * strides[0] + y * strides[1] + left * strides[2]],
                    row_bytes, to);
        for (int64_t i = 0; reverses && i < row_bytes; i += 3) std::swap(to[i], to[i + 2]);
      }
    }
    return cropped;
  }

  OutputLayout layout_;
};

class Segmenter : public PixelAnswerer {
 public:
  Segmenter(OutputLayout layout, float threshold) : PixelAnswerer(layout), threshold_(threshold) {}

  std::string_view task() const override { return "segment"; }
  std::string Describe() const override {
    return channels() == 1 ? absl::StrCat("a class map, threshold ", threshold_)
                           : absl::StrCat("a map of ", channels(), " classes");
  }
  std::vector<TensorSpec> outputs() const override { return {{"class_map", "UINT8", {-1, -1}}}; }

 private:
  absl::StatusOr<Value> AddLevels(Graph& graph, Value values) const override {
    if (channels() > 1) return graph.Apply(Reduce{Reduction::kArgMax, {3}}, {values});
    // The network may have picked the classes itself.
    if (!IsFloat(graph.type(OriginOf(graph, values)).dtype())) return values;
    const Value threshold = graph.AddConstant(Tensor::Floats({1}, {&threshold_, 1}));
    return graph.Apply(Elementwise{Function::kLess}, {threshold, values});
  }

  float threshold_;
};

class ImageAnswerer : public PixelAnswerer {
 public:
  ImageAnswerer(OutputLayout layout, Tensor mean, Tensor deviation, bool is_bgr)
      : PixelAnswerer(layout),
        mean_(std::move(mean)),
        deviation_(std::move(deviation)),
        is_bgr_(is_bgr) {}

  std::string_view task() const override { return "image"; }
  std::string Describe() const override {
    return channels() == 1 ? "a grey picture" : "a colour picture";
  }
  std::vector<TensorSpec> outputs() const override {
    return {{"image", "UINT8", {-1, -1, channels()}}};
  }

 private:
  absl::StatusOr<Value> AddLevels(Graph& graph, Value values) const override {
    if (!IsFloat(graph.type(values).dtype())) return values;
    return graph.Apply(Elementwise{Function::kMulAdd},
                       {values, graph.AddConstant(deviation_), graph.AddConstant(mean_)});
  }
  bool ReversesChannels(const FrameFormat& frame) const override {
    return channels() == 3 && is_bgr_ != (frame.pixels == PixelFormat::kBgr);
  }

  Tensor mean_;
  Tensor deviation_;
  bool is_bgr_;
};

}  // namespace

MadeAnswerer MakeSegmenter(const Settings& settings, const Trial& trial) {
  ASSIGN_OR_RETURN(const OutputLayout layout, OutputLayout::Of(trial));
  RETURN_IF_ERROR(
      CheckRange("the number of classes in a class map", layout.channels, 1, kMaxMapClasses));
  // A logit of 0 is a probability of one half.
  const settings::Segment& spec = settings.values.segment();
  const bool gives_logits =
      layout.channels == 1 &&
      std::ranges::any_of(trial.outputs.front().ToFloats(), [](float x) { return x < 0; });
  return std::make_unique<Segmenter>(layout,
                                     gives_logits && !spec.has_threshold() ? 0 : spec.threshold());
}

MadeAnswerer MakeImageAnswerer(const Settings& settings, const Trial& trial) {
  ASSIGN_OR_RETURN(const OutputLayout layout, OutputLayout::Of(trial));
  const auto channels = static_cast<int>(layout.channels);
  if (channels != 1 && channels != 3) {
    return Invalid("the network's first output is ", ToString(trial.outputs.front().type()),
                   "; a picture has 1 or 3 channels");
  }
  const settings::Image& own = settings.values.image();
  const settings::Frames& frames = settings.values.frames();
  const bool has_own = !own.mean().empty() || !own.std().empty();
  ASSIGN_OR_RETURN(
      const std::vector<float> mean,
      PerChannel("the image's mean", has_own ? own.mean() : frames.mean(), channels, 0));
  ASSIGN_OR_RETURN(const std::vector<float> deviation,
                   PerChannel("the image's std", has_own ? own.std() : frames.std(), channels, 1));
  return std::make_unique<ImageAnswerer>(layout, Tensor::Floats({channels}, mean),
                                         Tensor::Floats({channels}, deviation),
                                         frames.colour() == settings::Frames::BGR);
}

}  // namespace convlane::models
