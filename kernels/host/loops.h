// One function for each primitive, with the operands in the order that op.h gives.
#pragma once

#include <span>

#include "kernels/host/array.h"
#include "kernels/ops/op.h"

namespace convlane::host {

using Arrays = std::span<const Array>;

void Compute(const Copy& op, Arrays inputs, Arrays outputs);
void Compute(const DecodeBoxes& op, Arrays inputs, Arrays outputs);
void Compute(const Elementwise& op, Arrays inputs, Arrays outputs);
void Compute(const Gather& op, Arrays inputs, Arrays outputs);
void Compute(const GatherBoxes& op, Arrays inputs, Arrays outputs);
void Compute(const GridSample& op, Arrays inputs, Arrays outputs);
void Compute(const Interpolate& op, Arrays inputs, Arrays outputs);
void Compute(const MatMul& op, Arrays inputs, Arrays outputs);
void Compute(const Normalize& op, Arrays inputs, Arrays outputs);
void Compute(const PrepareFrame& op, Arrays inputs, Arrays outputs);
void Compute(const Recurrent& op, Arrays inputs, Arrays outputs);
void Compute(const Reduce& op, Arrays inputs, Arrays outputs);
void Compute(const SelectBoxes& op, Arrays inputs, Arrays outputs);
void Compute(const Softmax& op, Arrays inputs, Arrays outputs);
void Compute(const TopK& op, Arrays inputs, Arrays outputs);

template <class T>
concept HasLoop = requires(const T& op, Arrays arrays) { Compute(op, arrays, arrays); };

// Reduce's kArgMax, or kArgMin unless `largest`.
void FindBest(const Array& x, int axis, bool largest, const Array& indices);

// In place.
void ActivateRows(Rows<float> rows, Extent extent, const Activation& activation);

}  // namespace convlane::host
