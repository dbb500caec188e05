// Attention and rotary embeddings. Attention is spelled out as exporters spell it, and the
// compiler makes one primitive of that wherever it can.
#include <array>
#include <cmath>
#include <limits>

#include "server/onnx/operator.h"

namespace convlane::onnx {
namespace {

using enum Function;

constexpr double kHidden = -std::numeric_limits<double>::infinity();

absl::Status CheckHeadsOrTokens(const Call& call, Value x) {
  if (IsFloat(call.dtype(x)) && (call.rank(x) == 3 || call.rank(x) == 4) && call.elements(x) > 0)
    return absl::OkStatus();
  return Invalid("an input is ", ToString(call.dtype(x)), " ", ToString(call.shape(x)),
                 "; it must hold floats on 3 or 4 axes");
}

// [batch, heads, tokens, size], from that or from [batch, tokens, heads * size].
Result AsHeads(Call& call, Value x, std::string_view count_name) {
  RETURN_IF_ERROR(CheckHeadsOrTokens(call, x));
  if (call.rank(x) == 4) return x;
  const int64_t heads = call.Int(count_name);
  if (heads < 1 || call.dim(x, 2) % heads != 0) {
    return Invalid(count_name, " is ", heads, "; it must divide ", call.dim(x, 2));
  }
  return call.Transpose(
      call.Reshape(x, {call.dim(x, 0), call.dim(x, 1), heads, call.dim(x, 2) / heads}),
      {0, 2, 1, 3});
}

// Undoes AsHeads for a result that should have as many axes as the first input.
Result AsGiven(Call& call, const Result& heads) {
  ASSIGN_OR_RETURN(const Value x, heads);
  if (call.rank(call.input()) == 4) return x;
  return call.Reshape(call.Transpose(x, {0, 2, 1, 3}),
                      {call.dim(x, 0), call.dim(x, 2), call.dim(x, 1) * call.dim(x, 3)});
}

// Input `index` after its past, with a head for each of the queries'. The whole is output `index`.
Result KeysOrValues(Call& call, int index, int64_t query_heads) {
  constexpr int kToPast = 3;
  ASSIGN_OR_RETURN(Value x, AsHeads(call, call.input(index), "kv_num_heads"));
  if (call.has_input(index + kToPast)) {
    ASSIGN_OR_RETURN(x, call.Concat({call.input(index + kToPast), x}, 2));
  }
  call.SetOutput(index, x);
  const Dims shape = call.shape(x);
  if (shape[1] == query_heads) return x;
  if (query_heads % shape[1] != 0)
    return Invalid(shape[1], " heads of keys do not divide ", query_heads, " of queries");
  const Result repeated =
      call.Broadcast(call.Reshape(x, {shape[0], shape[1], 1, shape[2], shape[3]}),
                     {shape[0], shape[1], query_heads / shape[1], shape[2], shape[3]});
  return call.Reshape(repeated, {shape[0], query_heads, shape[2], shape[3]});
}

Result HiddenUnless(Call& call, const Result& allowed) {
  return call.Map(kWhere, {allowed, call.Scalar(0), call.Scalar(kHidden)});
}

// A mask that is too short hides the keys past its end.
Result GivenMask(Call& call, Value mask, int64_t keys) {
  ASSIGN_OR_RETURN(const Value bias, call.dtype(mask) == DType::kBool
                                         ? HiddenUnless(call, mask)
                                         : call.Convert(mask, DType::kFloat32));
  Dims rest = call.shape(bias);
  if (rest.empty() || rest.back() >= keys) return bias;
  rest.back() = keys - rest.back();
  return call.Concat({bias, call.Filled(DType::kFloat32, rest, kHidden)}, call.rank(bias) - 1);
}

// All that is added to the scores.
std::vector<Result> Masks(Call& call, int64_t queries, int64_t keys) {
  enum : uint8_t { kMask = 3, kPastKeys = 4, kLengths = 6 };
  const auto whole = [&](int64_t number) {
    return call.Scalar(static_cast<double>(number), DType::kInt64);
  };
  std::vector<Result> masks;
  if (call.has_input(kMask)) masks.push_back(GivenMask(call, call.input(kMask), keys));
  const int64_t left = call.Int("left_window_size", -1);
  const int64_t right = call.Int("is_causal") != 0 ? 0 : call.Int("right_window_size", -1);
  if (left < 0 && right < 0 && !call.has_input(kLengths)) return masks;

  const Result key = call.Positions({keys}, DType::kInt64);
  // The queries stand for the newest keys.
  Result offset = whole(call.has_input(kPastKeys) ? call.dim(call.input(kPastKeys), 2) : 0);
  if (call.has_input(kLengths)) {
    const Result lengths = call.Reshape(call.input(kLengths), {call.dim(call.input(), 0), 1, 1, 1});
    masks.push_back(HiddenUnless(call, call.Map(kLess, {key, lengths})));
    offset = call.Map(kSub, {lengths, whole(queries)});
  }
  const Result query = call.Map(kAdd, {call.Positions({queries, 1}, DType::kInt64), offset});
  const auto within = [&](const Result& a, const Result& b, int64_t most) {
    if (most < 0) return;
    const Result limit = call.Map(kAdd, {b, whole(std::min(most, kMaxElements))});
    masks.push_back(HiddenUnless(call, call.Map(kLessOrEqual, {a, limit})));
  };
  within(query, key, left);
  within(key, query, right);
  return masks;
}

Result AttentionOf(Call& call) {
  if (call.has_input(4) != call.has_input(5)) return Invalid("past keys and values come together");
  ASSIGN_OR_RETURN(const Value queries, AsHeads(call, call.input(), "q_num_heads"));
  ASSIGN_OR_RETURN(const Value keys, KeysOrValues(call, 1, call.dim(queries, 1)));
  ASSIGN_OR_RETURN(const Value values, KeysOrValues(call, 2, call.dim(queries, 1)));
  // Each factor takes the scale's root, so that FP16 products stay in range.
  const Result root = call.Scalar(
      std::sqrt(call.Float("scale", 1 / std::sqrt(static_cast<float>(call.dim(queries, 3))))));
  const Result scaled =
      call.Apply(MatMul{}, {call.Map(kMul, {queries, root}),
                            call.Transpose(call.Map(kMul, {keys, root}), {0, 1, 3, 2})});
  Result capped = scaled;
  if (const float cap = call.Float("softcap", 0); cap > 0) {
    const Result squashed =
        call.Activate(call.Map(kDiv, {scaled, call.Scalar(cap)}), {Activation::Kind::kTanh});
    capped = call.Map(kMul, {squashed, call.Scalar(cap)});
  }
  const std::vector<Result> masks = Masks(call, call.dim(queries, 2), call.dim(keys, 2));
  Result masked = capped;
  for (const Result& mask : masks) masked = call.Map(kAdd, {masked, mask});
  Result shares = call.Apply(Softmax{.axis = 3}, {masked});
  if (!masks.empty()) {
    shares = call.Map(
        kWhere, {call.Map(kNot, {call.Map(kEqual, {shares, shares})}), call.Scalar(0), shares});
  }
  const DType dtype = call.dtype(queries);
  const std::array stages = {scaled, capped, masked, shares};
  if (call.wants(3))
    call.SetOutput(3, call.Convert(stages[call.Int("qk_matmul_output_mode")], dtype));
  return AsGiven(call, call.Convert(call.Apply(MatMul{}, {shares, values}), dtype));
}

Result RotaryEmbedding(Call& call) {
  ASSIGN_OR_RETURN(const Value x, AsHeads(call, call.input(), "num_heads"));
  const int64_t size = call.dim(x, 3);
  const int64_t turned =
      call.Int("rotary_embedding_dim") == 0 ? size : call.Int("rotary_embedding_dim");
  if (turned < 2 || turned > size || turned % 2 != 0) {
    return Invalid("it turns ", turned, " of ", size,
                   " values; that must be an even number of them");
  }
  // The two values of a pair lie along an axis of their own, so that a reversal swaps them.
  const bool interleaved = call.Int("interleaved") != 0;
  const int pair_axis = interleaved ? 4 : 3;
  const auto paired = [&](Dims outer, int64_t members) {
    outer.push_back(turned / 2);
    outer.insert(outer.begin() + pair_axis, members);
    return outer;
  };
  const auto table = [&](int index) -> Result {
    Result rows = call.input(index);
    if (call.has_input(3) && call.rank(*rows) > 0) {
      RETURN_IF_ERROR(call.guards().RequireIndices(call.input(3), call.dim(*rows, 0)));
      rows = call.Take(rows, 0, call.input(3));
    }
    ASSIGN_OR_RETURN(const Value angles, rows);
    if (call.rank(angles) != 3)
      return Invalid("the angles have the shape ", ToString(call.shape(angles)),
                     "; they must have 3 axes");
    return call.Reshape(angles, paired({call.dim(angles, 0), 1, call.dim(angles, 1)}, 1));
  };
  const Dims heads = Part(call.shape(x), 0, 3);
  const Result pairs = call.Reshape(call.Slice(x, 3, 0, turned), paired(heads, 2));
  const Result sines = table(2);
  const Result signed_sines = call.Concat({call.Map(kNeg, {sines}), sines}, pair_axis);
  const Result crossed = call.Map(kMul, {call.Slice(pairs, pair_axis, 1, 2, -1), signed_sines});
  const Result rotated = call.Convert(call.Map(kMulAdd, {pairs, table(1), crossed}), call.dtype(x));
  return AsGiven(call, call.Concat({call.Reshape(rotated, Joined({heads, {turned}})),
                                    call.Slice(x, 3, turned, size - turned)},
                                   3));
}

constexpr Operator kOperators[] = {
    // The softmax is in FP32 whatever softmax_precision says.
    {"Attention", AttentionOf, "xxx|xxxx",
     "is_causal:int kv_num_heads:int left_window_size:int q_num_heads:int "
     "qk_matmul_output_mode:0|1|2|3 right_window_size:int scale:float softcap:float "
     "softmax_precision:int",
     4},
    {"RotaryEmbedding", RotaryEmbedding, "xxx|x",
     "interleaved:int num_heads:int rotary_embedding_dim:int"},
};

}  // namespace

std::span<const Operator> AttentionOperators() { return kOperators; }

}  // namespace convlane::onnx
