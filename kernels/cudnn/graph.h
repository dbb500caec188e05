// One cuDNN operation graph as plain data, which is cheap to make and to use as a key.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "kernels/cudnn/descriptor.h"
#include "kernels/ops/view.h"

namespace convlane::cudnn {

// What every tensor's address is promised to be a multiple of.
inline constexpr int kAlignmentBytes = 16;

// By spatial axis.
struct Sweep {
  std::vector<int64_t> taps;
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  std::vector<int64_t> pads_before;
  std::vector<int64_t> pads_after;
};

// The parameters of CUDNN_POINTWISE_RELU_FWD.
struct Ramp {
  double low = 0;
  double high = std::numeric_limits<float>::max();
  double slope_below = 0;
};

class Graph {
 public:
  using Id = int64_t;

  struct Tensor {
    enum class Source : uint8_t { kVirtual, kInput, kPacked, kScalar, kResult };

    Source source = Source::kVirtual;
    int index = 0;  // Of the step's input, or of the packing.
    float scalar = 0;
    View view;  // Its offset is not used.
  };

  Id Input(int index, View view);
  Id Packed(int index, View view);
  Id Scalar(float value);

  // Each of these gives a virtual FP32 tensor, laid out as `result` or as `x`.
  Id Convolve(Id x, Id weights, const Sweep& sweep, const View& result);
  Id Pool(cudnnResampleMode_t mode, Id x, const Sweep& sweep, const View& result);
  Id Multiply(Id a, Id b, const View& result);
  Id Attend(Id queries, Id keys, Id values, float scale, const View& result);
  Id Apply(cudnnPointwiseMode_t mode, Id x, std::optional<Id> other = {}, const Ramp& ramp = {});
  // Makes the last operation's tensor the result.
  void Store(DType dtype);

  const std::vector<Tensor>& tensors() const { return tensors_; }  // By Id.
  static int64_t UniqueId(Id id) { return id + 1; }
  // Whether it multiplies FP32 values, which tensor cores would round to TF32.
  bool MultipliesFp32() const;
  std::string Key() const;

  // cuDNN's descriptors of the operations.
  std::vector<Descriptor> Describe() const;

 private:
  struct Node {
    enum class Kind : uint8_t { kConvolve, kPool, kMultiply, kAttend, kApply };

    Kind kind = Kind::kApply;
    int mode = 0;
    std::vector<Id> inputs;
    Id output = 0;
    Sweep sweep;
    Ramp ramp;
  };

  Id Add(Tensor tensor);
  Id Add(Node node, View result);

  std::vector<Tensor> tensors_;
  std::vector<Node> nodes_;
};

}  // namespace convlane::cudnn
