// Builds a program with seeded random data, a step at a time. Each step takes the last result:
//   Case().Input(DType::kFloat16, {1, 24, 5, 63}).Conv({.channels = 40, .taps = {3, 3}})
// Results that no step reads are the outputs. A step that does not fit its operands aborts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kernels/ops/program.h"
#include "tests/tester/random.h"

namespace convlane::test {

// Where an operand lies. Whatever else its buffer holds is poison.
struct Layout {
  bool dense = false;  // Row-major rather than channels-last.
  int64_t channel_multiple = 1;
  int64_t channels_before = 0;  // These two make it a slice of a wider tensor.
  int64_t channels_after = 0;
};
inline constexpr Layout kDense = {.dense = true};

// Uniform random values.
struct Values {
  float low = 0;  // If equal to `high`, a range that suits the type.
  float high = 0;
  bool whole = false;  // Floats too are whole numbers, so that some are equal.
  float nan_share = 0;
};

// Where a step's first result goes.
struct Result {
  std::optional<DType> dtype;
  Layout layout;
  std::optional<Operand> into;  // Part of a Blank, in place of a buffer of its own.
};

// The windows of a convolution or a pool. One stride, dilation or pad stands for all.
struct Geometry {
  Dims taps;
  Dims strides = {1};
  Dims dilations = {1};
  Dims pads;  // In ONNX's order. By default half of each span, rounded down, on both sides.
  bool ceil_mode = false;

  absl::StatusOr<Windows> WindowsOn(const Dims& shape) const;
};

struct Layer {
  int64_t channels = 1;
  Dims taps = {1, 1};
  Dims strides = {1};
  Dims dilations = {1};
  Dims pads;
  int64_t groups = 1;
  Activation activation;
  Conv::Residual residual = Conv::Residual::kNone;
  std::optional<Operand> residual_from;  // By default a new input, laid out as `residual_layout`.
  Layout residual_layout;
  int weight_exponent = 0;
  Values weights;  // By default they keep the values' scale.
  Values bias = {.low = -1, .high = 1};
  Result result;
};

class Case {
 public:
  using Bytes = std::vector<std::byte>;
  // NaN as FP32 and as FP16.
  static constexpr std::byte kPoison{0xFF};

  explicit Case(uint64_t seed = 1) : seed_(seed), random_(seed) {}

  Case& Input(DType dtype, const Dims& shape, const Layout& layout = {}, const Values& values = {});
  Case& Input(const Tensor& tensor);
  Case& Constant(const Dims& shape, const Values& values = {});  // FP32.
  // A buffer for steps to write parts of.
  Case& Blank(DType dtype, const Dims& shape, const Layout& layout = {});
  Case& From(Operand operand);

  Case& Then(const Op& op, std::vector<Operand> more_inputs = {}, const Result& result = {});
  Case& Conv(const Layer& layer);
  Case& Pool(Pool::Kind kind, const Geometry& geometry, const Result& result = {});
  Case& Filter(const Dims& taps, Border border = Border::kZero, const Result& result = {});
  // Decodes, selects and gathers, with the last result as the frame table. `layout` is that of all
  // their results.
  Case& Detect(const convlane::Detect& detect, const Operand& head, const Layout& layout);
  // Makes the last result's buffer an output, even if a step reads it.
  Case& Keep();

  Operand last() const { return last_; }
  Program Build() const;
  // By buffer index: the inputs' bytes, and nothing for the rest.
  std::vector<Bytes> Contents() const;
  std::string Describe() const;  // The seed and every step, to repeat a failure from.

 private:
  // What the case knows of a buffer beyond the program's own record.
  struct Slot {
    View whole;
    std::function<void(std::byte*)> fill;  // For inputs.
    bool read = false;
    bool kept = false;
  };

  Operand AddBuffer(Buffer::Role role, const TensorType& type, const Layout& layout);

  uint64_t seed_;
  Random random_;
  Program program_;
  std::vector<Slot> slots_;
  Operand last_;
};

Operand ChannelSlice(Operand operand, int64_t start, int64_t count);

}  // namespace convlane::test
