#include "tests/tester/case.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "tests/oracle/elements.h"

namespace convlane::test {
namespace {

template <class T>
T Checked(absl::StatusOr<T> value, const Case& context) {
  CHECK_OK(value.status()) << "after " << context.Describe();
  return *std::move(value);
}

std::pair<float, float> UsualRange(DType dtype) {
  switch (dtype) {
    case DType::kFloat32:
    case DType::kFloat16:
      return {-2, 2};
    case DType::kUint8:
      return {0, 255};
    case DType::kUint16:
      return {0, 65535};
    case DType::kInt8:
      return {-128, 127};
    case DType::kBool:
      return {0, 1};
    default:
      return {-1000, 1000};
  }
}

void Fill(const View& view, const Values& values, uint64_t seed, std::byte* buffer) {
  const auto [low, high] =
      values.low == values.high ? UsualRange(view.dtype) : std::pair(values.low, values.high);
  const bool whole = values.whole || !IsFloat(view.dtype);
  Random random(seed);
  oracle::ForEachOffset(view, [&](int64_t offset) {
    float value = random.Real(low, high);
    if (whole) value = std::nearbyint(value);
    if (values.nan_share > 0 && random.Real(0, 1) < values.nan_share) {
      value = std::numeric_limits<float>::quiet_NaN();
    }
    oracle::Store(view.dtype, buffer, offset, value);
  });
}

std::string Describe(const Operand& operand) {
  const View& view = operand.view;
  return absl::StrCat("#", operand.buffer, " ", ToString(view.type()), " strides ",
                      ToString(view.strides), " at ", view.offset);
}

std::string DescribePads(const Op& op) {
  return std::visit(
      [](const auto& each) {
        std::string text;
        if constexpr (requires { each.windows; }) {
          text = ", pads";
          for (const Window& window : each.windows) {
            absl::StrAppend(&text, " ", window.pad_before(), "+", window.pad_after());
          }
        }
        return text;
      },
      op);
}

}  // namespace

absl::StatusOr<Windows> Geometry::WindowsOn(const Dims& shape) const {
  const auto at = [](const Dims& list, size_t i) { return list[list.size() == 1 ? 0 : i]; };
  Windows windows;
  for (size_t axis = 0; axis < taps.size(); ++axis) {
    const int64_t half_span = (taps[axis] - 1) * at(dilations, axis) / 2;
    ASSIGN_OR_RETURN(
        const Window window,
        Window::Make({.in = shape[axis + 2],
                      .taps = taps[axis],
                      .stride = at(strides, axis),
                      .dilation = at(dilations, axis),
                      .pad_before = pads.empty() ? half_span : at(pads, axis),
                      .pad_after = pads.empty() ? half_span : at(pads, taps.size() + axis),
                      .ceil_mode = ceil_mode}));
    windows.push_back(window);
  }
  return windows;
}

Operand Case::AddBuffer(Buffer::Role role, const TensorType& type, const Layout& layout) {
  Dims shape = type.shape();
  if (type.rank() > 1) shape[1] += layout.channels_before + layout.channels_after;
  const TensorType wide = Checked(TensorType::Make(type.dtype(), shape), *this);
  const Operand whole = program_.AddBuffer(
      role, layout.dense ? View::Dense(wide) : View::ChannelsLast(wide, layout.channel_multiple));
  slots_.push_back({.whole = whole.view});
  return type.rank() > 1 ? ChannelSlice(whole, layout.channels_before, type.dim(1)) : whole;
}

Case& Case::Input(DType dtype, const Dims& shape, const Layout& layout, const Values& values) {
  last_ = AddBuffer(Buffer::Role::kInput, Checked(TensorType::Make(dtype, shape), *this), layout);
  slots_.back().fill = std::bind_front(Fill, last_.view, values, random_.Next());
  return *this;
}

Case& Case::Input(const Tensor& tensor) {
  last_ = AddBuffer(Buffer::Role::kInput, tensor.type(), kDense);
  slots_.back().fill = [tensor](std::byte* buffer) { std::ranges::copy(tensor.bytes(), buffer); };
  return *this;
}

Case& Case::Constant(const Dims& shape, const Values& values) {
  Tensor tensor(Checked(TensorType::Make(DType::kFloat32, shape), *this));
  Fill(View::Dense(tensor.type()), values, random_.Next(), tensor.mutable_bytes().data());
  last_ = program_.AddConstant(std::move(tensor));
  slots_.push_back({.whole = last_.view});
  return *this;
}

Case& Case::Blank(DType dtype, const Dims& shape, const Layout& layout) {
  return From(
      AddBuffer(Buffer::Role::kTemporary, Checked(TensorType::Make(dtype, shape), *this), layout));
}

Case& Case::From(Operand operand) {
  last_ = std::move(operand);
  return *this;
}

Case& Case::Then(const Op& op, std::vector<Operand> more_inputs, const Result& result) {
  std::vector<Operand> inputs = std::move(more_inputs);
  inputs.insert(inputs.begin(), last_);
  std::vector<TensorType> types;
  for (const Operand& input : inputs) {
    types.push_back(input.view.type());
    slots_[input.buffer].read = true;
  }
  std::vector<Operand> outputs;
  for (const TensorType& type : Checked(ResultTypes(op, types, result.dtype), *this)) {
    outputs.push_back(outputs.empty() && result.into
                          ? *result.into
                          : AddBuffer(Buffer::Role::kTemporary, type, result.layout));
  }
  program_.steps.push_back(Checked(Step::Make(op, std::move(inputs), outputs), *this));
  return From(outputs[0]);
}

Case& Case::Conv(const Layer& layer) {
  const Operand x = last_;
  const Geometry geometry{.taps = layer.taps,
                          .strides = layer.strides,
                          .dilations = layer.dilations,
                          .pads = layer.pads};
  const convlane::Conv conv{.windows = Checked(geometry.WindowsOn(x.view.shape), *this),
                            .groups = layer.groups,
                            .activation = layer.activation,
                            .residual = layer.residual,
                            .weight_exponent = layer.weight_exponent};
  Dims shape = {layer.channels, x.view.shape[1] / layer.groups};
  shape.insert(shape.end(), layer.taps.begin(), layer.taps.end());
  Values weights = layer.weights;
  if (weights.low == weights.high) {
    const int64_t terms = Product(shape) / layer.channels;
    weights.high = std::sqrt(3 / static_cast<float>(terms));
    weights.low = -weights.high;
  }
  std::vector<Operand> inputs = {Constant(shape, weights).last(),
                                 Constant({layer.channels}, layer.bias).last()};
  if (layer.residual_from) {
    inputs.push_back(*layer.residual_from);
  } else if (layer.residual != Conv::Residual::kNone) {
    Dims result_shape = {x.view.shape[0], layer.channels};
    for (const Window& window : conv.windows) result_shape.push_back(window.out());
    inputs.push_back(Input(x.view.dtype, result_shape, layer.residual_layout).last());
  }
  return From(x).Then(conv, std::move(inputs), layer.result);
}

Case& Case::Pool(Pool::Kind kind, const Geometry& geometry, const Result& result) {
  const Windows windows = Checked(geometry.WindowsOn(last_.view.shape), *this);
  return Then(convlane::Pool{.kind = kind, .windows = windows}, {}, result);
}

Case& Case::Filter(const Dims& taps, Border border, const Result& result) {
  const Operand x = last_;
  // They sum to about 1, so that integer results mostly stay in range.
  const float mean = 1 / static_cast<float>(taps[1] * taps[2]);
  const Operand constant = Constant(taps, {.low = -mean, .high = 3 * mean}).last();
  return From(x).Then(convlane::Filter{.border = border}, {constant}, result);
}

Case& Case::Detect(const convlane::Detect& detect, const Operand& head, const Layout& layout) {
  const Operand table = last_;
  Then(DecodeBoxes{detect}, {head}, {.layout = layout});
  std::vector<Operand> inputs = program_.steps.back().outputs();
  From(table).Then(SelectBoxes::For(detect), inputs, {.layout = layout});
  inputs.insert(inputs.end(), {last_, head});
  return From(table).Then(GatherBoxes{detect}, std::move(inputs), {.layout = layout});
}

Case& Case::Keep() {
  slots_[last_.buffer].kept = true;
  return *this;
}

Program Case::Build() const {
  Program program = program_;
  for (int i = 0; i < std::ssize(slots_); ++i) {
    Buffer::Role& role = program.buffers[i].role;
    const Program::Port port{.name = absl::StrCat("#", i),
                             .operand = {.buffer = i, .view = slots_[i].whole}};
    if (role == Buffer::Role::kInput) program.inputs.push_back(port);
    if (role == Buffer::Role::kTemporary && (slots_[i].kept || !slots_[i].read)) {
      role = Buffer::Role::kOutput;
      program.outputs.push_back(port);
    }
  }
  return program;
}

std::vector<Case::Bytes> Case::Contents() const {
  std::vector<Bytes> contents(slots_.size());
  for (size_t i = 0; i < slots_.size(); ++i) {
    if (!slots_[i].fill) continue;
    contents[i].assign(program_.buffers[i].bytes, kPoison);
    slots_[i].fill(contents[i].data());
  }
  return contents;
}

std::string Case::Describe() const {
  std::string text = absl::StrCat("seed ", seed_, "\n");
  for (const Step& step : program_.steps) {
    absl::StrAppend(&text, ToString(step.op()), DescribePads(step.op()), "\n");
    for (int i = 0; i < std::ssize(step.inputs()); ++i) {
      if (IsWeights(step.op(), i)) continue;
      absl::StrAppend(&text, "  reads  ", test::Describe(step.input(i)), "\n");
    }
    for (const Operand& output : step.outputs()) {
      absl::StrAppend(&text, "  writes ", test::Describe(output), "\n");
    }
  }
  return text;
}

Operand ChannelSlice(Operand operand, int64_t start, int64_t count) {
  operand.view = operand.view.Sliced(1, start, count);
  return operand;
}

}  // namespace convlane::test
