// MatMul, for folding constants: the cpu back end has oneDNN's.
#include <algorithm>

#include "kernels/host/loops.h"
#include "kernels/host/parallel.h"

namespace convlane::host {
namespace {

Tensor DenseFloats(const Array& array) {
  Tensor tensor(array.view.type().WithDType(DType::kFloat32));
  CopyArray(Array::Of(tensor), array);
  return tensor;
}

}  // namespace

void Compute(const MatMul& /*op*/, Arrays inputs, Arrays outputs) {
  const View& out = outputs[0].view;
  const int64_t rows = out.shape[out.rank() - 2];
  const int64_t columns = out.shape.back();
  const int64_t terms = inputs[0].view.shape.back();
  const Tensor a = DenseFloats(inputs[0]);
  const Tensor b = DenseFloats(inputs[1]);
  Tensor product(out.type().WithDType(DType::kFloat32));
  ParallelFor(out.elements() / columns, out.elements() * terms, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const float* factors = a.values<float>().data() + row * terms;
      const float* from = b.values<float>().data() + row / rows * terms * columns;
      float* sums = product.mutable_values<float>().data() + row * columns;
      std::fill_n(sums, columns, 0);
      for (int64_t k = 0; k < terms; ++k, from += columns) {
#pragma omp simd
        for (int64_t i = 0; i < columns; ++i) sums[i] += factors[k] * from[i];
      }
    }
  });
  CopyArray(outputs[0], Array::Of(product));
}

}  // namespace convlane::host
