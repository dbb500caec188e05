// What answers with a value for each pixel share: a class map, dense values, or a picture.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "server/answers/answerer.h"

namespace convlane::models {

// An output: NCHW, NHWC, or with no axis for a single channel.
struct OutputLayout {
  bool channels_last = false;
  int64_t channels = 1;

  static absl::StatusOr<OutputLayout> Of(const Trial& trial, int output = 0);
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

struct Shown {
  Tensor pixels;  // [frames, rows, columns, channels]
  Extent rows;
  Extent columns;
};

// A result, [N, H, W, C], without its padding. The pixels may share its bytes.
absl::StatusOr<Shown> ShownOf(const Seen& seen, const Tensor& result);
// The output `region`.
WireTensor RegionOf(const Seen& seen, const Shown& shown);

// The graph gives integers as [N, H, W, C] and, as those cannot show a NaN, the highest float of
// each row.
class PixelAnswerer : public Answerer {
 public:
  bool needs_equal_frames() const final { return true; }

  absl::Status AddOutputs(graph::Graph& graph, graph::Value /*table*/,
                          const PrepareFrame& /*input*/,
                          std::span<const graph::Value> network_outputs) const final {
    return AddPixels(graph, network_outputs[0]);
  }

 protected:
  PixelAnswerer(OutputLayout layout, DType dtype) : layout_(layout), dtype_(dtype) {}

  const OutputLayout& layout() const { return layout_; }
  int64_t channels() const { return layout_.channels; }
  absl::Status AddPixels(graph::Graph& graph, graph::Value output) const;
  // From the outputs that AddPixels added.
  static absl::StatusOr<Shown> PixelsOf(const Seen& seen, std::span<const Tensor> results);

 private:
  // From the output as [N, H, W, C], what is to be rounded to `dtype_`.
  virtual absl::StatusOr<graph::Value> AddLevels(graph::Graph& graph,
                                                 graph::Value values) const = 0;

  OutputLayout layout_;
  DType dtype_;
};

}  // namespace convlane::models
