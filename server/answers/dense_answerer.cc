// Answers a frame with floats for each pixel, such as its depth, and says which part of the frame
// those cover.

#include <functional>

#include "absl/status/status_macros.h"
#include "server/answers/frame_size.h"
#include "server/answers/kinds.h"
#include "server/answers/pixel_answerer.h"

namespace convlane::models {
namespace {

class DenseAnswerer : public Answerer {
 public:
  DenseAnswerer(int output, OutputLayout layout, const settings::Dense& spec)
      : output_(output),
        layout_(layout),
        filter_(spec.bicubic() ? MapFilter::kBicubic : MapFilter::kBilinear),
        sampling_(spec.align_corners() ? Sampling::kCorners : Sampling::kEdges) {}

  std::string Describe() const override {
    return layout_.channels == 1 ? "a value for each pixel"
                                 : absl::StrCat(layout_.channels, " values for each pixel");
  }
  std::vector<TensorSpec> outputs() const override {
    return {{"values", "FP32", {-1, -1, layout_.channels}}, {"region", "FP32", {4}}};
  }
  bool needs_equal_frames() const override { return true; }

  absl::Status AddOutputs(graph::Graph& graph, graph::Value /*table*/,
                          const PrepareFrame& /*input*/,
                          std::span<const graph::Value> network_outputs) const override {
    ASSIGN_OR_RETURN(const graph::Value values, layout_.ToNhwc(graph, network_outputs[output_]));
    return AddOutputAs(graph, "values", values, DType::kFloat32);
  }

  absl::StatusOr<Question> Ask(ParameterReader& parameters) const override {
    ASSIGN_OR_RETURN(const bool at_frame_size, parameters.Flag(kFrameSize));
    return Question{.answer = std::bind_front(&DenseAnswerer::Values, this, at_frame_size)};
  }

 private:
  Answer Values(bool at_frame_size, const Seen& seen, std::span<const Tensor> results) const {
    RETURN_IF_ERROR(CheckFinite(seen, results[0]));
    ASSIGN_OR_RETURN(Shown shown, ShownOf(seen, results[0]));
    if (at_frame_size) {
      ASSIGN_OR_RETURN(shown,
                       ValuesAtFrameSize(shown, seen.frames.front().format, filter_, sampling_));
    }
    return std::vector{ForEachFrame("values", seen, shown.pixels,
                                    {shown.rows.size, shown.columns.size, layout_.channels}),
                       RegionOf(seen, shown)};
  }

  int output_;
  OutputLayout layout_;
  MapFilter filter_;
  Sampling sampling_;
};

MadeAnswerer MakeDenseAnswerer(const Settings& settings, const Trial& trial) {
  const settings::Dense& spec = settings.values.dense();
  ASSIGN_OR_RETURN(const int output, OutputNamed(trial, spec.output()));
  ASSIGN_OR_RETURN(const OutputLayout layout, OutputLayout::Of(trial, output));
  return std::make_unique<DenseAnswerer>(output, layout, spec);
}

}  // namespace

AnswerKind DenseAnswers() {
  return {.task = "dense", .make = MakeDenseAnswerer, .parameters = {FrameSizeUse()}};
}

}  // namespace convlane::models
