// Carries the sizes that depend on values out of a graph, as further outputs.

#include <cstring>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/onnx/builder.h"
#include "server/onnx/model.h"

namespace convlane::onnx {
namespace {

enum Entry : uint8_t { kOutput, kAxis, kCount };  // Of the row that tells a size.

Tensor Trimmed(const Tensor& stored, int axis, int64_t size) {
  Dims shape = stored.shape();
  const int64_t step_bytes = Product(Part(shape, axis + 1)) * SizeOf(stored.dtype());
  const int64_t capacity = std::exchange(shape[axis], size);
  Tensor trimmed(*TensorType::Make(stored.dtype(), shape));
  for (int64_t row = 0; size * step_bytes > 0 && row < Product(Part(shape, 0, axis)); ++row) {
    std::memcpy(&trimmed.mutable_bytes()[row * size * step_bytes],
                &stored.bytes()[row * capacity * step_bytes], size * step_bytes);
  }
  return trimmed;
}

}  // namespace

absl::Status AddSizeOutputs(graph::Graph& graph, std::span<const OutputSize> sizes) {
  for (const OutputSize& size : sizes) {
    const Value place = graph.AddDerived(Tensor::Ints({1, 2}, Dims{size.output, size.axis}));
    ASSIGN_OR_RETURN(const Value row, graph.Concatenated({place, size.count}, 1));
    graph.AddOutput(absl::StrCat("size of output ", size.output), row);
  }
  return absl::OkStatus();
}

std::vector<Tensor> TrimToSizes(const Model& model, std::span<const Tensor> results) {
  std::vector outputs(results.begin(), results.begin() + std::ssize(model.outputs()));
  for (const Tensor& further : results.subspan(outputs.size())) {
    if (further.dtype() != DType::kInt64) continue;  // A check.
    const std::span<const int64_t> row = further.values<int64_t>();
    Tensor& output = outputs[row[kOutput]];
    output = Trimmed(output, static_cast<int>(row[kAxis]), row[kCount]);
  }
  return outputs;
}

}  // namespace convlane::onnx
