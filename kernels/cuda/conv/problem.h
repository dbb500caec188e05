// A Conv step as the kernels see it.
#pragma once

#include <memory>
#include <optional>

#include "kernels/backend/task.h"
#include "kernels/cuda/conv/params.h"
#include "kernels/ops/program.h"

namespace convlane::cuda::conv {

// A layer normalisation over the channels of each input pixel.
struct Normalization {
  float epsilon = 0;
  int scale = 0;  // Buffer indices, of FP32 constants with one value or one for each channel.
  int shift = 0;
};

struct Problem {
  explicit Problem(const Step& step);

  DType dtype() const { return input.view.dtype; }  // Of the operands; sums are FP32.
  int element_bytes() const { return SizeOf(dtype()); }
  int batch() const { return static_cast<int>(input.view.shape[0]); }
  int in_channels() const { return static_cast<int>(input.view.shape[1]); }
  int out_channels() const { return static_cast<int>(output.view.shape[1]); }
  int groups() const { return static_cast<int>(op.groups); }
  int group_in_channels() const { return in_channels() / groups(); }
  int group_out_channels() const { return out_channels() / groups(); }
  int spatial_axes() const { return static_cast<int>(op.windows.size()); }
  Geometry geometry() const;
  bool IsPointwise() const;  // One tap, no padding and one group, at any stride.
  bool HasUnitStrides() const;

  Conv op;
  Operand input;
  Operand output;
  std::optional<Operand> residual;
  int weights = 0;  // Buffer indices.
  int bias = 0;
  // A 1x1 convolution of another input, whose result is added to the sums.
  std::shared_ptr<const Problem> shortcut;
  std::optional<Normalization> normalization;
  // Walk the pixels last to first, to meet what the previous layer left in the cache.
  bool reverse = false;
};

// Whether PixelRows can describe the view.
bool HasPixelRows(const View& view);
// Whether channels are adjacent, and every pixel starts at a multiple of `bytes`.
bool PixelsAlign(const View& view, int bytes);

// Sections for tensor cores: small groups joined until sections start on 16 bytes and fill a chunk.
Sections JoinedSections(const Problem& problem);
// One section a group.
Sections GroupSections(const Problem& problem);
// All groups side by side in one section, each output channel with its own group's weights alone.
Sections SideBySideSections(const Problem& problem);

// Without addresses.
Epilogue EpilogueOf(const Problem& problem, const Sections& sections);
// With them. The task's first packing starts with the bias.
Epilogue Bound(Epilogue epilogue, const Problem& problem, const Bindings& bindings);

}  // namespace convlane::cuda::conv
