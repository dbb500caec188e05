#include "kernels/ops/op.h"

#include <algorithm>
#include <array>
#include <functional>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/ops/key.h"
#include "kernels/ops/vision_rules.h"

namespace convlane {
namespace {

using Inputs = std::span<const TensorType>;

int64_t Times(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

int64_t Volume(const Windows& windows, int (Window::*size)() const) {
  int64_t volume = 1;
  for (const Window& window : windows) volume = Times(volume, (window.*size)());
  return volume;
}

int64_t Count(const Conv& conv, Inputs inputs) {
  const int64_t pixels = Times(inputs[Conv::kX].dim(0), Volume(conv.windows, &Window::out));
  return Times(pixels, 2 * inputs[Conv::kWeights].elements());
}
int64_t Count(const Filter&, Inputs inputs) {
  return Times(inputs[0].elements(), 2 * inputs[1].dim(1) * inputs[1].dim(2));
}
int64_t Count(const Pool& pool, Inputs inputs) {
  return Times(Times(inputs[0].dim(0) * inputs[0].dim(1), Volume(pool.windows, &Window::out)),
               Volume(pool.windows, &Window::taps));
}
int64_t Count(const MatMul&, Inputs inputs) {
  return Times(inputs[0].elements(), 2 * inputs[1].shape().back());
}
int64_t Count(const Interpolate&, Inputs inputs) {
  constexpr int kThreeBlends = 9;
  return Times(kThreeBlends * inputs[0].dim(0) * inputs[0].dim(1),
               inputs[1].dim(0) * inputs[3].dim(0));
}
int64_t Count(const Copy&, Inputs) { return 0; }
int64_t Count(const Gather&, Inputs) { return 0; }
// The rest do about one operation for each element that they read.
int64_t Count(const auto&, Inputs inputs) { return inputs[0].elements(); }

template <class Enum, size_t kCount>
std::string NameOf(Enum value, const std::array<const char*, kCount>& names) {
  return names[static_cast<int>(value)];
}

std::string Suffix(const Activation& activation) {
  return NameOf(activation.kind,
                std::array{"", " relu", " clip", " leaky-relu", " sigmoid", " silu",
                           " hard-sigmoid", " hard-swish", " gelu", " gelu-tanh", " tanh"});
}

std::string Sizes(const Windows& windows, int (Window::*size)() const) {
  return absl::StrJoin(windows, "x", [&](std::string* out, const Window& window) {
    absl::StrAppend(out, (window.*size)());
  });
}

// " stride 2" or " stride 2x1"; nothing if it is 1 on every axis.
std::string Setting(std::string_view name, const Windows& windows, int (Window::*size)() const) {
  if (Volume(windows, size) == 1) return "";
  const bool varies =
      std::ranges::adjacent_find(windows, std::not_equal_to<>(), size) != windows.end();
  return absl::StrCat(" ", name, " ", Sizes(varies ? windows : Windows{windows[0]}, size));
}

std::string Describe(const Windows& windows) {
  return Sizes(windows, &Window::taps) + Setting("stride", windows, &Window::stride) +
         Setting("dilation", windows, &Window::dilation);
}

std::string Describe(const Conv& conv) {
  return absl::StrCat(
      "conv ", Describe(conv.windows), conv.groups > 1 ? absl::StrCat(" groups ", conv.groups) : "",
      conv.residual == Conv::Residual::kBeforeActivation ? " add" : "", Suffix(conv.activation),
      conv.residual == Conv::Residual::kAfterActivation ? " add" : "");
}
std::string Describe(const Filter& filter) {
  return NameOf(filter.border, std::array{"filter", "filter replicate", "filter reflect"});
}
std::string Describe(const Pool& pool) {
  return NameOf(pool.kind, std::array{"max", "min", "average", "padded average"}) + " pool " +
         Describe(pool.windows);
}
std::string Describe(const MatMul&) { return "matmul"; }
std::string Describe(const Interpolate&) { return "interpolate"; }
std::string Describe(const Copy&) { return "copy"; }
std::string Describe(const Elementwise& op) {
  constexpr std::array kNames = {
      "identity", "abs", "neg", "sign", "floor", "ceil",     "round",         "sqrt",  "reciprocal",
      "exp",      "log", "erf", "sin",  "cos",   "softplus", "mish",          "not",   "add",
      "sub",      "mul", "div", "mod",  "fmod",  "pow",      "max",           "min",   "prelu",
      "elu",      "and", "or",  "xor",  "equal", "less",     "less-or-equal", "where", "mul-add"};
  static_assert(kNames.size() == static_cast<int>(Function::kMulAdd) + 1);
  const std::string activation = Suffix(op.activation);
  if (op.function == Function::kIdentity && !activation.empty()) return activation.substr(1);
  return NameOf(op.function, kNames) + activation;
}
std::string Describe(const Gather& gather) { return absl::StrCat("gather axis ", gather.axis); }
std::string Describe(const Reduce& reduce) {
  return NameOf(reduce.reduction,
                std::array{"sum", "mean", "product", "max", "min", "argmax", "argmin"}) +
         " over " + ToString(reduce.axes);
}
std::string Describe(const Softmax& softmax) {
  return absl::StrCat(softmax.log ? "log-softmax" : "softmax", " axis ", softmax.axis);
}
std::string Describe(const Normalize& normalize) {
  return "normalize over " + ToString(normalize.axes);
}
std::string Describe(const TopK& top) {
  return absl::StrCat(top.largest ? "top " : "bottom ", top.k, " axis ", top.axis);
}
std::string Describe(const PrepareFrame& op) { return VisionSummary(op); }
std::string Describe(const Detect& op) { return VisionSummary(op); }

// The bindings stop compiling when an operation gains a field that its key would miss.
void AppendFields(const Conv& op, std::string& key) {
  const auto& [windows, groups, activation, residual] = op;
  AppendToKey(key, windows, groups, activation.kind, activation.alpha, activation.beta, residual);
}
void AppendFields(const Filter& op, std::string& key) {
  const auto& [border] = op;
  AppendToKey(key, border);
}
void AppendFields(const Pool& op, std::string& key) {
  const auto& [kind, windows] = op;
  AppendToKey(key, kind, windows);
}
void AppendFields(const Copy& op, std::string& key) {
  const auto& [rounding] = op;
  AppendToKey(key, rounding);
}
void AppendFields(const Elementwise& op, std::string& key) {
  const auto& [function, activation] = op;
  AppendToKey(key, function, activation.kind, activation.alpha, activation.beta);
}
void AppendFields(const Gather& op, std::string& key) {
  const auto& [axis] = op;
  AppendToKey(key, axis);
}
void AppendFields(const Reduce& op, std::string& key) {
  const auto& [reduction, axes] = op;
  AppendToKey(key, reduction, axes);
}
void AppendFields(const Softmax& op, std::string& key) {
  const auto& [axis, log] = op;
  AppendToKey(key, axis, log);
}
void AppendFields(const Normalize& op, std::string& key) {
  const auto& [axes, epsilon] = op;
  AppendToKey(key, axes, epsilon);
}
void AppendFields(const TopK& op, std::string& key) {
  const auto& [axis, k, largest] = op;
  AppendToKey(key, axis, k, largest);
}
void AppendFields(const PrepareFrame& op, std::string& key) { AppendVisionKey(op, key); }
void AppendFields(const Detect& op, std::string& key) { AppendVisionKey(op, key); }
template <class T>
  requires std::is_empty_v<T>
void AppendFields(const T&, std::string&) {}

}  // namespace

bool IsWeights(const Op& op, int index) {
  if (std::holds_alternative<Conv>(op)) return index == Conv::kWeights || index == Conv::kBias;
  return std::holds_alternative<Filter>(op) && index == 1;
}

int64_t OperationCount(const Op& op, std::span<const TensorType> inputs) {
  return std::visit([&](const auto& each) { return Count(each, inputs); }, op);
}

std::string ToString(const Op& op) {
  return std::visit([](const auto& each) { return Describe(each); }, op);
}

void AppendKey(const Op& op, std::string& key) {
  AppendToKey(key, op.index());
  std::visit([&](const auto& each) { AppendFields(each, key); }, op);
}

}  // namespace convlane
