#include "tests/graph/support/net.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <utility>

#include "server/graph/spatial.h"

namespace convlane::test {

Value Net::Input(Dims shape, DType dtype) {
  return graph.AddInput("in" + std::to_string(graph.inputs().size()),
                        TensorType::Make(dtype, std::move(shape)).value());
}

void Net::Output(Value x) { graph.AddOutput("out" + std::to_string(graph.outputs().size()), x); }

Value Net::Number(float number) { return graph.AddConstant(Tensor::Floats({}, {&number, 1})); }

Value Net::Filled(Dims shape, float number) {
  return graph.BroadcastTo(Number(number), std::move(shape)).value();
}

Value Net::Weights(Dims shape, float low, float high) {
  std::vector<float> values(Product(shape));
  for (float& value : values) value = random.Real(low, high);
  return graph.AddConstant(Tensor::Floats(std::move(shape), values));
}

Value Net::Apply(Op op, std::vector<Value> inputs) {
  return graph.Apply(std::move(op), std::move(inputs)).value();
}

Value Net::Conv(Value x, const ConvSpec& spec) {
  convlane::Conv conv{.groups = spec.groups};
  Dims weights = {spec.filters, shape(x)[1] / spec.groups};
  for (size_t axis = 2; axis < shape(x).size(); ++axis) {
    conv.windows.push_back(Window::Make({.in = shape(x)[axis],
                                         .taps = spec.taps,
                                         .stride = spec.stride,
                                         .pad_before = spec.taps / 2,
                                         .pad_after = spec.taps / 2})
                               .value());
    weights.push_back(spec.taps);
  }
  const float bound = std::sqrt(3.0F * spec.filters / Product(weights));
  const Value bias = Weights({spec.filters});
  return Apply(conv, {x, Weights(weights, -bound, bound), bias});
}

Value Net::Pool(Value x, convlane::Pool::Kind kind, int taps, int stride, int pad) {
  convlane::Pool pool{.kind = kind};
  for (size_t axis = 2; axis < shape(x).size(); ++axis) {
    const Window::Spec spec = {
        .in = shape(x)[axis], .taps = taps, .stride = stride, .pad_before = pad, .pad_after = pad};
    pool.windows.push_back(Window::Make(spec).value());
  }
  return Apply(pool, {x});
}

Value Net::Call(Function function, std::vector<Value> inputs) {
  return Apply(Elementwise{function}, std::move(inputs));
}

Value Net::Activate(Value x, Activation::Kind kind, float alpha, float beta) {
  return Apply(Elementwise{.activation = {kind, alpha, beta}}, {x});
}

Value Net::Mean(Value x, Dims axes) {
  return Apply(Reduce{Reduction::kMean, std::move(axes)}, {x});
}

Value Net::Reshape(Value x, Dims shape) { return graph.Reshaped(x, std::move(shape)).value(); }

Value Net::Transpose(Value x, Dims order) { return graph.Transposed(x, std::move(order)).value(); }

Value Net::Slice(Value x, int axis, int64_t start, int64_t count, int64_t step) {
  return graph.Sliced(x, axis, start, count, step).value();
}

Value Net::Concat(std::vector<Value> parts, int axis) {
  return graph.Concatenated(std::move(parts), axis).value();
}

Value Net::Pad(Value x, int axis, int64_t before, int64_t after, float fill) {
  const auto border = [&](int64_t size) {
    Dims sizes = shape(x);
    sizes[axis] = size;
    return Convert(Filled(sizes, fill), graph.type(x).dtype());
  };
  return Concat({border(before), x, border(after)}, axis);
}

Value Net::Roll(Value x, int axis) {
  const int64_t size = shape(x)[axis];
  return Concat({Slice(x, axis, size - 1, 1), Slice(x, axis, 0, size - 1)}, axis);
}

Value Net::Upsample(Value x) { return graph::UpsampleNearest(graph, x, {1, 1, 2, 2}).value(); }

Value Net::Convert(Value x, DType dtype) { return graph.Converted(x, dtype).value(); }

namespace {

// Keeps a pool of FP32 images of a few hundred elements, and grows it a move at a time. All moves
// are continuous and keep values near 1, so that rounding cannot flip a result.
class Grower {
 public:
  explicit Grower(uint64_t seed) : net_(seed), random_(net_.random) {}

  graph::Graph Grow() && {
    const Dims shape = {random_.Pick({1, 1, 2}), random_.Pick({1, 3, 8, 16}),
                        random_.Pick({2, 4, 5}), random_.Pick({4, 6})};
    images_.push_back(net_.Input(shape));
    if (random_.OneIn(2)) {
      const DType dtype = random_.OneIn(2) ? DType::kFloat16 : DType::kFloat32;
      const Value frame = net_.Input({shape[0], shape[2], shape[3], shape[1]}, dtype);
      images_.push_back(net_.Convert(net_.Transpose(frame, {0, 3, 1, 2}), DType::kFloat32));
    }
    for (int64_t moves = random_.Int(3, 16); moves > 0; --moves) {
      const Value x = random_.OneIn(4) ? Any() : images_.back();
      const Value y = net_.graph.type(x).elements() > 4000 ? Shrink(x) : Move(x);
      images_.push_back(y);
    }
    net_.Output(Finish(images_.back()));
    while (random_.OneIn(2)) net_.Output(Finish(Any()));
    return std::move(net_.graph);
  }

 private:
  Value Any() { return random_.Pick(images_); }
  int Axis() { return static_cast<int>(random_.Pick({0, 1, 1, 1, 1, 2, 3})); }

  // An earlier image that has x's shape, except perhaps along `axis`.
  Value Partner(Value x, int axis = -1) {
    std::vector<Value> partners;
    for (const Value image : images_) {
      Dims shape = net_.shape(image);
      if (axis >= 0) shape[axis] = net_.shape(x)[axis];
      if (shape == net_.shape(x)) partners.push_back(image);
    }
    return partners.empty() ? x : random_.Pick(partners);
  }

  Value Conv(Value x) {
    const int64_t channels = net_.shape(x)[1];
    if (random_.OneIn(6)) return net_.Conv(x, {.filters = channels, .taps = 3, .groups = channels});
    return net_.Conv(x, {.filters = random_.Pick({1, 5, 8, 8, 16, channels, channels}),
                         .taps = random_.Pick({1, 1, 3})});
  }

  Value Shrink(Value x) { return net_.Conv(x, {.taps = 3, .stride = 2}); }

  Value Arithmetic(Value x) {
    const Dims& shape = net_.shape(x);
    const Dims sizes = random_.Pick(std::vector<Dims>{
        {}, {shape[1], 1, 1}, {1, shape[1], 1, 1}, {shape[3]}, {shape[2], shape[3]}});
    const Value constant = net_.Weights(sizes, 0.7F, 1.4F);
    using enum Function;
    const Function function = random_.Pick(std::vector{kAdd, kSub, kMul, kDiv, kMulAdd, kMax});
    if (function == kMulAdd) return net_.Call(kMulAdd, {x, constant, net_.Weights(sizes)});
    if (function != kDiv && random_.OneIn(3)) return net_.Call(function, {constant, x});
    return net_.Call(function, {x, constant});
  }

  Value Activation(Value x) {
    if (random_.OneIn(3)) return net_.Silu(x);
    using enum Activation::Kind;
    return net_.Activate(x, random_.Pick(std::vector{kRelu, kRelu, kClip, kTanh, kLeakyRelu}),
                         -0.5F, 1);
  }

  Value Slice(Value x) {
    const int axis = Axis();
    const int64_t size = net_.shape(x)[axis];
    const int64_t half = (size + 1) / 2;
    switch (random_.Int(0, 3)) {
      case 0:
        return net_.Slice(x, axis, 0, half);
      case 1:
        return net_.Slice(x, axis, size - half, half);
      case 2:
        return net_.Slice(x, axis, 0, half, 2);
      default:
        return net_.Slice(x, axis, size - 1, size, -1);
    }
  }

  Value Concat(Value x) {
    const int axis = Axis();
    std::vector<Value> parts = {x, Partner(x, axis)};
    if (random_.OneIn(3)) parts.push_back(Partner(x, axis));
    if (random_.OneIn(2)) std::ranges::reverse(parts);
    return net_.Concat(parts, axis);
  }

  Value Shuffled(Value x) {
    Dims order(net_.shape(x).size());
    std::iota(order.begin(), order.end(), 0);
    for (size_t i = 1; i < order.size(); ++i) std::swap(order[i], order[random_.Int(0, i)]);
    return net_.Transpose(x, order);
  }

  Value Reshaped(Value x, int rank) {
    Dims shape(rank, 1);
    int64_t left = net_.graph.type(x).elements();
    for (int64_t factor = 2; left > 1; ++factor) {
      for (; left % factor == 0; left /= factor) shape[random_.Int(0, rank - 1)] *= factor;
    }
    return net_.Reshape(x, shape);
  }

  Value Siblings(Value x) {
    const ConvSpec spec = {.filters = random_.Pick({4, 8}), .taps = random_.Pick({1, 3})};
    std::vector<Value> parts = {net_.Relu(net_.Conv(x, spec)), net_.Relu(net_.Conv(x, spec))};
    if (random_.OneIn(3)) images_.push_back(random_.Pick(parts));
    if (!random_.OneIn(4)) {
      Value& deep = parts[random_.Int(0, 1)];
      deep = net_.Add(deep, net_.Conv(deep, spec));
    }
    return net_.Concat(parts);
  }

  Value Move(Value x) {
    const Dims& shape = net_.shape(x);
    switch (random_.Int(0, 21)) {
      case 0:
      case 1:
      case 2:
        return Conv(x);
      case 3:
      case 4:
        return Arithmetic(x);
      case 5:
      case 6:
        return Activation(x);
      case 7:
        return net_.Add(x, Partner(x));
      case 8:
        return net_.Mul(Partner(x), net_.Sigmoid(random_.OneIn(2) ? x : net_.Mean(x, {2, 3})));
      case 9:
        return Slice(x);
      case 10:
      case 11:
        return Concat(x);
      case 12:
        return Shuffled(x);
      case 13:
        return Reshaped(random_.OneIn(2) ? x : Shuffled(Reshaped(x, 5)), 4);
      case 14:
        x = net_.Upsample(random_.OneIn(2) ? x : Shrink(x));
        return random_.OneIn(2) ? x : net_.Add(Partner(x), x);
      case 15:
        return shape[2] % 2 + shape[3] % 2 == 0 ? graph::Focus(net_.graph, x).value() : Shrink(x);
      case 16: {
        const int axis = static_cast<int>(random_.Int(1, 3));
        const int64_t before = random_.Int(0, 2);
        return net_.Pad(x, axis, before, 1, random_.OneIn(4) ? 1 : 0);
      }
      case 17: {
        const auto kind = static_cast<Pool::Kind>(random_.Int(0, 3));
        return net_.Pool(x, kind, 3, 1, std::min(shape[2], shape[3]) < 3 || random_.OneIn(2));
      }
      case 18: {
        const float bound = std::sqrt(3.0F / shape[3]);
        x = net_.Apply(MatMul{}, {x, net_.Weights({shape[3], 4}, -bound, bound)});
        return random_.OneIn(2) ? x : Arithmetic(net_.Roll(x, Axis()));
      }
      case 19:
        return net_.Apply(Softmax{.axis = Axis()}, {x});
      default:
        return Siblings(x);
    }
  }

  Value Finish(Value x) {
    const Dims& shape = net_.shape(x);
    if (random_.OneIn(3)) x = net_.Reshape(x, {shape[0], shape[1], shape[2] * shape[3]});
    if (random_.OneIn(2)) x = Shuffled(x);
    return random_.OneIn(6) ? net_.Convert(x, DType::kFloat16) : x;
  }

  Net net_;
  Random& random_;
  std::vector<Value> images_;
};

}  // namespace

graph::Graph RandomGraph(uint64_t seed) { return Grower(seed).Grow(); }

}  // namespace convlane::test
