// Answers a frame with a picture.

#include <functional>
#include <utility>

#include "absl/status/status_macros.h"
#include "server/answers/kinds.h"
#include "server/answers/pixel_answerer.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

using graph::Graph;
using graph::Value;

Tensor WithChannelsReversed(const Tensor& pixels) {
  Tensor reversed(pixels.type());
  const std::span from = pixels.bytes();
  const std::span to = reversed.mutable_bytes();
  for (size_t i = 0; i < from.size(); i += 3) {
    for (size_t c = 0; c < 3; ++c) to[i + c] = from[i + 2 - c];
  }
  return reversed;
}

class ImageAnswerer : public PixelAnswerer {
 public:
  ImageAnswerer(OutputLayout layout, Tensor mean, Tensor deviation, bool is_bgr)
      : PixelAnswerer(layout, DType::kUint8),
        mean_(std::move(mean)),
        deviation_(std::move(deviation)),
        is_bgr_(is_bgr) {}

  std::string Describe() const override {
    return channels() == 1 ? "a grey picture" : "a colour picture";
  }
  std::vector<TensorSpec> outputs() const override {
    return {{"image", "UINT8", {-1, -1, channels()}}};
  }
  absl::StatusOr<Question> Ask(ParameterReader& /*parameters*/) const override {
    return Question{.answer = std::bind_front(&ImageAnswerer::Picture, this)};
  }

 private:
  Answer Picture(const Seen& seen, std::span<const Tensor> results) const {
    ASSIGN_OR_RETURN(Shown shown, PixelsOf(seen, results));
    if (channels() == 3 && is_bgr_ != (seen.frames.front().format.pixels == PixelFormat::kBgr)) {
      shown.pixels = WithChannelsReversed(shown.pixels);
    }
    return std::vector{ForEachFrame("image", seen, shown.pixels,
                                    {shown.rows.size, shown.columns.size, channels()})};
  }

  absl::StatusOr<Value> AddLevels(Graph& graph, Value values) const override {
    if (!IsFloat(graph.type(values).dtype())) return values;
    return graph.Apply(Elementwise{Function::kMulAdd},
                       {values, graph.AddConstant(deviation_), graph.AddConstant(mean_)});
  }

  Tensor mean_;
  Tensor deviation_;
  bool is_bgr_;
};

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

}  // namespace

AnswerKind ImageAnswers() { return {.task = "image", .make = MakeImageAnswerer}; }

}  // namespace convlane::models
