// What the planners that use oneDNN share. Only they include this file.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "kernels/backend/task.h"
#include "oneapi/dnnl/dnnl.hpp"

namespace convlane::cpu {

using Layout = dnnl::memory::desc;

const dnnl::engine& Engine();

// Runs `calls`, in which oneDNN plans for the leader's team, and turns what it throws into a
// status.
absl::Status Catching(absl::FunctionRef<void()> calls);

// A view of FP32, INT32 or 8-bit values, without its offset.
Layout LayoutOf(const View& view);
// In whatever order a primitive prefers.
Layout AnyLayout(const Dims& shape, DType dtype = DType::kFloat32);

// True FP32 arithmetic, and a workspace that each run brings.
dnnl::primitive_attr Attributes(const dnnl::post_ops& post_ops = {});

// One of oneDNN's functions of a single value.
struct Eltwise {
  dnnl::algorithm algorithm;
  float alpha = 0;
  float beta = 0;
};

// Nothing for kNone, nor for ReLU, clip and hard sigmoid: oneDNN's turn NaN into a number.
std::optional<Eltwise> EltwiseFor(const Activation& activation);

// Rearranges a constant, seen as `source`, into `layout`.
Packing PackingOf(const Operand& source, const Layout& layout);

// Runs on any number of threads at once.
class Primitive {
 public:
  struct Argument {
    int id;  // DNNL_ARG_SRC and so on.
    const std::byte* data;
    const Layout* layout = nullptr;  // For scales and zero points, which a description lacks.
  };

  // Adds a workspace to the program if the primitive needs one.
  Primitive(const dnnl::primitive_desc& description, Program& program);

  // The task of a step that `run` does with this primitive.
  Task TaskFor(const Step& step, std::function<absl::Status(const Bindings&)> run) const;

  // Leaves out arguments without data.
  absl::Status Run(absl::Span<const Argument> arguments, const Bindings& bindings) const;

 private:
  dnnl::primitive_desc description_;
  dnnl::primitive primitive_;
  std::optional<Operand> workspace_;
};

}  // namespace convlane::cpu
