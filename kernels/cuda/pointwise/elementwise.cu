#include "kernels/cuda/common/elements.cuh"
#include "kernels/cuda/pointwise/elementwise.h"

namespace convlane::cuda {
namespace {

constexpr int kInputs = ElementwiseParams::kMaxInputs;

template <bool kStrided>
__global__ void __launch_bounds__(256) Wide(const __grid_constant__ ElementwiseParams p) {
  const Item item = ItemOf(p.walk.count);
  const auto offsets = p.walk.At(item.number);
  const int inputs = InputCount(p.function);
  const int room = p.lane_axis_size - static_cast<int>(offsets[1 + kInputs]);
  const auto for_lanes = [&](auto visit) {
#pragma unroll
    for (int lane = 0; lane < kFloatLanes && lane * p.lane_step < room; ++lane) visit(lane);
  };

  AwaitInputs();
  if (item.spare) return;
  Fetched<kFloatLanes> fetched[kInputs] = {};
#pragma unroll
  for (int i = 0; i < kInputs && i < inputs; ++i) {
    const auto [stride, packed] = p.lanes[1 + i];
    const auto fetch = [&](int lane) {
      fetched[i].words[lane] =
          Fetch<1>(p.inputs[i], offsets[1 + i] + int64_t{lane} * stride).words[0];
    };
    if (packed) {
      fetched[i] = Fetch<kFloatLanes>(p.inputs[i], offsets[1 + i]);
    } else if (!kStrided || stride == 0) {
      fetch(0);
    } else {
      for_lanes(fetch);
    }
  }
  Floats<kFloatLanes> values[kInputs] = {};
#pragma unroll
  for (int i = 0; i < kInputs && i < inputs; ++i) {
    const auto [stride, packed] = p.lanes[1 + i];
    const auto unpack = [&](int lane) {
      return Unpack<1>({fetched[i].words[lane]}, p.inputs[i].dtype)[0];
    };
    if (packed) {
      values[i] = Unpack(fetched[i], p.inputs[i].dtype);
    } else {
      for (int lane = 0; lane < kFloatLanes; ++lane) {
        values[i][lane] = !kStrided || stride == 0 ? unpack(0) : unpack(lane);
      }
    }
  }
  Floats<kFloatLanes>& result = values[0];
  VisitFunction(p.function, [&]<Function kFunction>() {
    if constexpr (HasWideForm(kFunction)) {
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
  if (!kStrided || p.lanes[0].packed) return StoreFloats<kFloatLanes>(p.y, offsets[0], result);
  const auto at = [&](int lane) { return offsets[0] + int64_t{lane} * p.lanes[0].stride; };
  if (p.y.dtype == DType::kBool) {
    for_lanes([&](int lane) { Elements<bool>(p.y)[at(lane)] = result[lane] != 0; });
  } else {
    for_lanes([&](int lane) { StoreFloats<1>(p.y, at(lane), {result[lane]}); });
  }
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

auto WideElementwiseKernel(bool strided) -> void (*)(ElementwiseParams) {
  return strided ? Wide<true> : Wide<false>;
}

auto ElementwiseKernel(bool floats) -> void (*)(ElementwiseParams) {
  return floats ? Single<float> : Single<int64_t>;
}

}  // namespace convlane::cuda
