// Builds graphs in few words, with seeded weights. Misuse aborts.
#pragma once

#include <cstdint>
#include <vector>

#include "server/graph/graph.h"
#include "tests/tester/random.h"

namespace convlane::test {

using graph::Value;

struct ConvSpec {
  int64_t filters = 8;
  int64_t taps = 1;  // Padded by taps / 2.
  int64_t stride = 1;
  int64_t groups = 1;
};

class Net {
 public:
  explicit Net(uint64_t seed = 1) : random(seed) {}

  const Dims& shape(Value x) const { return graph.type(x).shape(); }

  Value Input(Dims shape, DType dtype = DType::kFloat32);
  void Output(Value x);
  Value Number(float number);
  Value Filled(Dims shape, float number);
  Value Weights(Dims shape, float low = -1, float high = 1);

  Value Conv(Value x, const ConvSpec& spec = {});
  Value Pool(Value x, convlane::Pool::Kind kind, int taps, int stride, int pad);
  Value Call(Function function, std::vector<Value> inputs);
  Value Add(Value a, Value b) { return Call(Function::kAdd, {a, b}); }
  Value Sub(Value a, Value b) { return Call(Function::kSub, {a, b}); }
  Value Mul(Value a, Value b) { return Call(Function::kMul, {a, b}); }
  Value Div(Value a, Value b) { return Call(Function::kDiv, {a, b}); }
  Value Activate(Value x, Activation::Kind kind, float alpha = 0, float beta = 0);
  Value Relu(Value x) { return Activate(x, Activation::Kind::kRelu); }
  Value Sigmoid(Value x) { return Activate(x, Activation::Kind::kSigmoid); }
  Value Silu(Value x) { return Mul(x, Sigmoid(x)); }  // As exporters spell it.
  Value Mean(Value x, Dims axes);
  Value Apply(Op op, std::vector<Value> inputs);

  Value Reshape(Value x, Dims shape);
  Value Transpose(Value x, Dims order);
  Value Slice(Value x, int axis, int64_t start, int64_t count, int64_t step = 1);
  Value Concat(std::vector<Value> parts, int axis = 1);
  Value Pad(Value x, int axis, int64_t before, int64_t after, float fill = 0);
  Value Roll(Value x, int axis);  // By one place.
  Value Upsample(Value x);
  Value Convert(Value x, DType dtype);

  graph::Graph graph;
  Random random;
};

// Some tens of nodes of every kind that the rewrites and the layout know, with shared values.
graph::Graph RandomGraph(uint64_t seed);

}  // namespace convlane::test
