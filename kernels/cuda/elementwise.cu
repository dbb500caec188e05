#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/elementwise.h"

namespace convlane::cuda {
namespace {

constexpr int kInputs = ElementwiseParams::kMaxInputs;

__global__ void __launch_bounds__(256) Packed(const __grid_constant__ ElementwiseParams p) {
  const Item item = ItemOf(p.walk.count);
  const auto offsets = p.walk.At(item.number);
  const int inputs = InputCount(p.function);

  AwaitInputs();
  if (item.spare) return;
  Fetched<kFloatLanes> fetched[kInputs] = {};
  for (int i = 0; i < kInputs; ++i) {
    if (i >= inputs) continue;
    if (p.repeats[i]) {
      fetched[i].words[0] = Fetch<1>(p.inputs[i], offsets[1 + i]).words[0];
    } else {
      fetched[i] = Fetch<kFloatLanes>(p.inputs[i], offsets[1 + i]);
    }
  }
  Floats<kFloatLanes> values[kInputs];
  for (int i = 0; i < kInputs; ++i) {
    values[i] = Unpack(fetched[i], p.inputs[i].dtype);
    for (float& value : values[i]) value = p.repeats[i] ? values[i][0] : value;
  }
  Floats<kFloatLanes>& result = values[0];
  VisitFunction(p.function, [&]<Function kFunction>() {
    if constexpr (HasPackedForm(kFunction)) {
#pragma unroll
      for (int lane = 0; lane < kFloatLanes; ++lane) {
        result[lane] = Apply<kFunction>(values[0][lane], values[1][lane], values[2][lane]);
      }
    }
  });
  VisitActivation(p.activation.kind, [&]<Activation::Kind kKind>() {
#pragma unroll
    for (int lane = 0; lane < kFloatLanes; ++lane) {
      result[lane] = Activate<kKind>(result[lane], p.activation.alpha, p.activation.beta);
    }
  });
  StoreFloats<kFloatLanes>(p.y, offsets[0], result);
}

template <class Value>
__global__ void __launch_bounds__(256) Single(const __grid_constant__ ElementwiseParams p) {
  constexpr bool kFloats = std::is_same_v<Value, float>;
  const Item item = ItemOf(p.walk.count);
  const auto offsets = p.walk.At(item.number);
  const int inputs = InputCount(p.function);

  AwaitInputs();
  if (item.spare) return;
  Value values[kInputs] = {};
  if constexpr (kFloats) {
    const int first_float = p.function == Function::kWhere ? 1 : 0;
    Fetched<1> fetched[kInputs] = {};
    for (int i = 0; i < kInputs; ++i) {
      if (i >= first_float && i < inputs) fetched[i] = Fetch<1>(p.inputs[i], offsets[1 + i]);
    }
    for (int i = 0; i < kInputs; ++i) values[i] = Unpack(fetched[i], p.inputs[i].dtype)[0];
    if (first_float == 1) values[0] = Elements<uint8_t>(p.inputs[0])[offsets[1]];
  } else {
#pragma unroll
    for (int i = 0; i < kInputs; ++i) {
      if (i < inputs) values[i] = Load<Value>(p.inputs[i], offsets[1 + i]);
    }
  }
  const Value result = VisitFunction(p.function, [&]<Function kFunction>() {
    return Apply<kFunction>(values[0], values[1], values[2]);
  });
  if constexpr (kFloats) {
    Store(p.y, offsets[0], Activate(result, p.activation));
  } else {
    StoreWrapped(p.y, offsets[0], result);
  }
}

}  // namespace

auto PackedElementwiseKernel() -> void (*)(ElementwiseParams) { return Packed; }

auto ElementwiseKernel(bool floats) -> void (*)(ElementwiseParams) {
  return floats ? Single<float> : Single<int64_t>;
}

}  // namespace convlane::cuda
