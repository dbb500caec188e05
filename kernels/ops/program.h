// Operations on views of buffers: what the graph compiler hands to a back end.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/op.h"
#include "kernels/ops/tensor.h"
#include "kernels/ops/view.h"

namespace convlane {

// Every buffer starts at a multiple of this, and its allocation is a whole number of them long.
inline constexpr int64_t kBufferAlignment = 256;

struct Buffer {
  enum class Role : uint8_t { kInput, kOutput, kConstant, kTemporary };

  Role role = Role::kTemporary;
  int64_t bytes = 0;
  std::optional<Tensor> constant;  // For kConstant.
};

struct Operand {
  int buffer = 0;  // An index into the program's buffers.
  View view;

  bool operator==(const Operand&) const = default;
};

// Whether two operands may share an element. Tells apart slices along one axis of a buffer.
bool MayOverlap(const Operand& a, const Operand& b);

// An operation whose operands fit it. No output overlaps an input. Weights (see IsWeights) are
// dense views of whole constant buffers.
class Step {
 public:
  // `name` says where the step came from, such as an ONNX node's name.
  static absl::StatusOr<Step> Make(Op op, std::vector<Operand> inputs, std::vector<Operand> outputs,
                                   std::string name = "");

  const Op& op() const { return op_; }
  const std::vector<Operand>& inputs() const { return inputs_; }
  const std::vector<Operand>& outputs() const { return outputs_; }
  const Operand& input(int index = 0) const { return inputs_[index]; }
  const Operand& output(int index = 0) const { return outputs_[index]; }
  const std::string& name() const { return name_; }

 private:
  Step(Op op, std::vector<Operand> inputs, std::vector<Operand> outputs, std::string name)
      : op_(std::move(op)),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        name_(std::move(name)) {}

  Op op_;
  std::vector<Operand> inputs_;
  std::vector<Operand> outputs_;
  std::string name_;
};

// Each element of a buffer is written at most once, by a step that comes before its readers.
struct Program {
  struct Port {
    std::string name;
    Operand operand;  // Its buffer is the port's alone.
  };

  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<Port> inputs;
  std::vector<Port> outputs;

  // Adds a buffer that holds `view`, and returns that view of it.
  Operand AddBuffer(Buffer::Role role, View view);
  Operand AddConstant(Tensor tensor);
};

// Equal for programs that differ only in their constants' values and in names.
std::string KeyOf(const Program& program);

// What a back end would like of the programs it gets. It runs any program correctly.
struct LayoutRules {
  // FP16 storage pays. Without it, a graph's FP16 intermediates are kept in FP32.
  bool half_storage = false;
  // Convolutions read and write channel slices of a wider buffer at full speed.
  bool channel_slices = false;
  // Pixels that a convolution reads or writes should start at multiples of this.
  int pixel_alignment_bytes = 1;
};

}  // namespace convlane
