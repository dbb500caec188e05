// What ONNX Runtime's optimisers write. Each is taken apart into standard operators, which our own
// compiler then fuses.
#include <algorithm>
#include <string>
#include <vector>

#include "server/onnx/operator.h"

namespace convlane::onnx {
namespace {

using enum Function;

// x, plus input `index` if that is given.
Result Plus(Call& call, const Result& x, int index) {
  return call.has_input(index) ? call.Map(kAdd, {x, call.input(index)}) : x;
}

Result Activated(Call& call, const Result& x, Attributes attributes) {
  const std::string op = call.String("activation");
  return op.empty() ? x : call.Nested(op, {x}, std::move(attributes));
}

Result FusedConv(Call& call) {
  std::vector<Result> inputs = {call.input(0), call.input(1)};
  if (call.has_input(2)) inputs.emplace_back(call.input(2));
  Attributes attributes;
  if (const auto* values = call.Find<std::vector<float>>("activation_params")) {
    const bool clips = call.String("activation") == "Clip";
    if (!values->empty()) attributes[clips ? "min" : "alpha"] = values->front();
    if (values->size() > 1) attributes[clips ? "max" : "beta"] = (*values)[1];
  }
  return Activated(call, Plus(call, call.Nested("Conv", inputs, call.attributes()), 3), attributes);
}

Result FusedGemm(Call& call) {
  Attributes attributes;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (const auto* value = call.Find<float>("activation_" + name)) attributes[name] = *value;
  }
  return Activated(call, call.Nested("Gemm", call.inputs(), call.attributes()), attributes);
}

Result FusedMatMul(Call& call) {
  const auto operand = [&](int index, const std::string& letter) {
    Dims order = Iota(0, call.rank(call.input(index)));
    if (order.size() >= 2) {
      // The first axis is then the matrices' rows.
      if (call.Int("transBatch" + letter) != 0)
        std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
      if (call.Int("trans" + letter) != 0) std::swap(order.end()[-2], order.back());
    }
    return call.Transpose(call.input(index), order);
  };
  return call.Nested("Gemm", {operand(0, "A"), operand(1, "B")},
                     {{"alpha", call.Float("alpha", 1)}});
}

Result BiasGelu(Call& call) { return call.Nested("Gelu", {Plus(call, call.input(), 1)}); }

Result FastGelu(Call& call) {
  return call.Nested("Gelu", {Plus(call, call.input(), 1)}, {{"approximate", "tanh"}});
}

Result QuickGelu(Call& call) {
  return call.Nested("Swish", call.inputs(), {{"alpha", call.Float("alpha", 1.702F)}});
}

Result SimplifiedNormalization(Call& call) {
  return call.Nested("RMSNormalization", call.inputs(), call.attributes());
}

// The simplified kind has no mean, and no shift among its inputs.
template <bool kSimplified>
Result SkipNormalization(Call& call) {
  enum : uint8_t { kSkip = 1, kScale, kShift };
  if (call.wants(1) || call.wants(2))
    return Unsupported("the outputs for training are not supported");
  const Result sum = Plus(call, Plus(call, call.input(), kSimplified ? 3 : 4), kSkip);
  call.SetOutput(3, sum);
  std::vector<Result> inputs = {sum, call.input(kScale)};
  if (!kSimplified && call.has_input(kShift)) inputs.emplace_back(call.input(kShift));
  return call.Nested(kSimplified ? "RMSNormalization" : "LayerNormalization", inputs,
                     {{"epsilon", call.Float("epsilon", 1e-12F)}});
}

// From a mask [batch, keys] or [batch, queries, keys], which is 0 for the keys to leave out.
Result PaddingBias(Call& call, Value mask) {
  const Dims shape = call.shape(mask);
  if (shape.size() != 2 && shape.size() != 3) {
    return Unsupported("a mask of the shape ", ToString(shape),
                       " is not supported; optimise the model with a raw attention mask");
  }
  const Result kept = call.Map(kLess, {call.Scalar(0, call.dtype(mask)), mask});
  const Result bias = call.Map(
      kWhere, {kept, call.Scalar(0), call.Scalar(call.Float("mask_filter_value", -10000))});
  return call.Reshape(bias, {shape[0], 1, shape.size() == 3 ? shape[1] : 1, shape.back()});
}

// `inputs` are the queries, the keys and the values. The mask is the node's input number `mask`.
Result Attend(Call& call, std::vector<Result> inputs, int mask) {
  constexpr int kBias = 5;
  if (call.has_input(mask)) {
    inputs.push_back(Plus(call, PaddingBias(call, call.input(mask)), kBias));
  } else if (call.has_input(kBias)) {
    inputs.emplace_back(call.input(kBias));
  }
  Attributes attributes = {{"q_num_heads", call.Int("num_heads")},
                           {"kv_num_heads", call.Int("num_heads")},
                           {"is_causal", call.Int("unidirectional")}};
  if (const float scale = call.Float("scale", 0); scale != 0) attributes["scale"] = scale;
  return call.Nested("Attention", inputs, std::move(attributes));
}

// One product makes the queries, the keys and the values.
Result ProjectedAttention(Call& call) {
  if (call.has_input(4))
    return Unsupported("past keys and values are not supported; export the model without a cache");
  ASSIGN_OR_RETURN(const Value all,
                   Plus(call, call.Nested("MatMul", {call.input(0), call.input(1)}), 2));
  if (call.rank(all) != 3)
    return Invalid("the input is ", ToString(call.shape(call.input())), "; it must have 3 axes");
  const int64_t width = call.dim(all, 2);
  const Dims sizes = call.Ints("qkv_hidden_sizes", Dims(3, width / 3));
  if (sizes.size() != 3 || std::ranges::min(sizes) < 1 || std::ranges::max(sizes) > width ||
      sizes[0] + sizes[1] + sizes[2] != width) {
    return Invalid("parts of ", ToString(sizes), " do not split the weights' ", width,
                   " columns into 3");
  }
  return Attend(call,
                {call.Slice(all, 2, 0, sizes[0]), call.Slice(all, 2, sizes[0], sizes[1]),
                 call.Slice(all, 2, width - sizes[2], sizes[2])},
                3);
}

Result MultiHeadAttention(Call& call) {
  constexpr int kBiases = 3;
  std::vector<Result> inputs;
  int64_t start = 0;
  for (int index = 0; index < 3; ++index) {
    const Value x = call.input(index);
    Result& input = inputs.emplace_back(x);
    // Keys and values that are already parted into heads have had their biases.
    if (!call.has_input(kBiases) || call.rank(x) != 3) continue;
    const Result biases = call.Reshape(call.input(kBiases), {call.elements(call.input(kBiases))});
    input = call.Map(kAdd, {x, call.Slice(biases, 0, start, call.dim(x, 2))});
    start += call.dim(x, 2);
  }
  return Attend(call, std::move(inputs), 4);
}

#define ATTENTION_ATTRIBUTES "mask_filter_value:float num_heads:int scale:float unidirectional:int "

constexpr Operator kOperators[] = {
    {"SimplifiedLayerNormalization", SimplifiedNormalization, "xx",
     "axis:int epsilon:float stash_type:int"},
    {"com.microsoft.Attention", ProjectedAttention, "xx|xxxx",
     ATTENTION_ATTRIBUTES
     "do_rotary:0 past_present_share_buffer:0 qkv_hidden_sizes:ints rotary_embedding_dim:0"},
    {"com.microsoft.BiasGelu", BiasGelu, "xx"},
    {"com.microsoft.FastGelu", FastGelu, "x|x"},
    {"com.microsoft.FusedConv", FusedConv, "xw|wx",
     WINDOW_ATTRIBUTES "group:int activation_params:floats "
                       "activation:Clip|HardSigmoid|HardSwish|LeakyRelu|Relu|Sigmoid|Tanh"},
    {"com.microsoft.FusedGemm", FusedGemm, "xx|x",
     "alpha:float beta:float transA:int transB:int activation_alpha:float activation_beta:float "
     "activation_gamma:float "
     "activation:Elu|HardSigmoid|LeakyRelu|Relu|Selu|Sigmoid|Softplus|Softsign|Tanh|"
     "ThresholdedRelu"},
    {"com.microsoft.FusedMatMul", FusedMatMul, "xx",
     "alpha:float transA:int transB:int transBatchA:int transBatchB:int"},
    {"com.microsoft.Gelu", BiasGelu},
    {"com.microsoft.MultiHeadAttention", MultiHeadAttention, "xxx|xxx", ATTENTION_ATTRIBUTES},
    {"com.microsoft.QuickGelu", QuickGelu, "x", "alpha:float"},
    {"com.microsoft.SkipLayerNormalization", SkipNormalization<false>, "xxx|xx", "epsilon:float",
     4},
    {"com.microsoft.SkipSimplifiedLayerNormalization", SkipNormalization<true>, "xxx|x",
     "epsilon:float", 4},
};

}  // namespace

std::span<const Operator> FusedOperators() { return kOperators; }

}  // namespace convlane::onnx
