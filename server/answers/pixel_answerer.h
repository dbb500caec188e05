// What answers with a value for each pixel share: a class map, or a picture.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "server/answers/answerer.h"

namespace convlane::models {

// The first output: NCHW, NHWC, or with no axis for a single channel.
struct OutputLayout {
  bool channels_last = false;
  int64_t channels = 1;

  static absl::StatusOr<OutputLayout> Of(const Trial& trial);
  absl::StatusOr<graph::Value> ToNhwc(graph::Graph& graph, graph::Value output) const;
};

// The part of an output's side that shows the frame.
struct Extent {
  int64_t begin = 0;
  int64_t size = 0;
  // Its edges in the frame's pixels.
  double frame_begin = 0;
  double frame_end = 0;
};

// The graph gives integers as [N, H, W, C] and, as those cannot show a NaN, the highest float of
// each row.
class PixelAnswerer : public Answerer {
 public:
  bool needs_equal_frames() const final { return true; }

  absl::Status AddOutputs(graph::Graph& graph, graph::Value table, const PrepareFrame& input,
                          std::span<const graph::Value> network_outputs) const final;
  absl::StatusOr<Question> Ask(ParameterReader& /*parameters*/) const final {
    return Question{.answer = std::bind_front(&PixelAnswerer::Pixels, this)};
  }

 protected:
  struct Shown {
    Tensor pixels;  // [frames, rows, columns, channels], without the padding.
    Extent rows;
    Extent columns;
  };

  PixelAnswerer(OutputLayout layout, DType dtype) : layout_(layout), dtype_(dtype) {}

  int64_t channels() const { return layout_.channels; }
  // The pixels may share the bytes of `results`.
  static absl::StatusOr<Shown> ShownOf(const Seen& seen, std::span<const Tensor> results);
  // With the frames' axis only if the request had it.
  static WireTensor ForEachFrame(std::string name, const Seen& seen, const Tensor& values,
                                 Dims shape);

 private:
  virtual Answer Pixels(const Seen& seen, std::span<const Tensor> results) const = 0;
  // From the output as [N, H, W, C], what is to be rounded to `dtype_`.
  virtual absl::StatusOr<graph::Value> AddLevels(graph::Graph& graph,
                                                 graph::Value values) const = 0;

  OutputLayout layout_;
  DType dtype_;
};

}  // namespace convlane::models
