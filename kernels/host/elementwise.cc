// Copy and Elementwise.
#include <array>

#include "kernels/host/loops.h"
#include "kernels/host/vector_math.h"
#include "kernels/ops/formulas.h"

namespace convlane::host {
namespace {

template <class T>
using Inputs = std::array<Rows<const T>, 3>;

template <Function kFunction, class T>
void ApplyToRows(Rows<T> out, const Inputs<T>& in, Extent extent) {
  for (int row = 0; row < extent.rows; ++row) {
    T* to = out[row];
    const T* a = in[0][row];
    const T* b = in[1][row];
    const T* c = in[2][row];
    // Integers are mostly shapes and indices, and not worth the compiler's time.
#pragma omp simd if (std::is_same_v<T, float>)
    for (int i = 0; i < extent.columns; ++i) to[i] = Apply<kFunction>(a[i], b[i], c[i]);
  }
}

template <class T>
void ApplyToArrays(const Elementwise& op, Arrays arrays) {
  const auto apply =
      VisitFunction(op.function, []<Function kFunction>() { return &ApplyToRows<kFunction, T>; });
  ForEachTile(arrays, [&](std::span<const Tile> tiles, Extent extent) {
    std::array<TileBuffer<T>, 4> buffers;
    Inputs<T> in;
    for (size_t i = 0; i < in.size(); ++i) {
      in[i] = i + 1 < tiles.size() ? buffers[i + 1].Read(tiles[i + 1], extent) : in[0];
    }
    const Rows<T> out = buffers[0].Prepare(tiles[0], extent);
    apply(out, in, extent);
    if constexpr (std::is_same_v<T, float>) ActivateRows(out, extent, op.activation);
    buffers[0].Flush(tiles[0], extent);
  });
}

}  // namespace

void ActivateRows(Rows<float> rows, Extent extent, const Activation& activation) {
  if (activation.kind == Activation::Kind::kNone) return;
  VisitActivation(activation.kind, [&]<Activation::Kind kKind>() {
    const float alpha = activation.alpha;
    const float beta = activation.beta;
    for (int row = 0; row < extent.rows; ++row) {
      float* values = rows[row];
#pragma omp simd
      for (int i = 0; i < extent.columns; ++i) values[i] = Activate<kKind>(values[i], alpha, beta);
    }
  });
}

void Compute(const Copy& op, Arrays inputs, Arrays outputs) {
  const bool toward_zero = op.rounding == Copy::Rounding::kTowardZero;
  CopyArray(outputs[0], inputs[0], toward_zero ? Narrowing::kTowardZero : Narrowing::kNearestEven);
}

void Compute(const Elementwise& op, Arrays inputs, Arrays outputs) {
  std::vector<Array> arrays = {outputs[0]};
  arrays.insert(arrays.end(), inputs.begin(), inputs.end());
  VisitComputeType(inputs.back().view.dtype, [&]<class T>(T) { ApplyToArrays<T>(op, arrays); });
}

}  // namespace convlane::host
