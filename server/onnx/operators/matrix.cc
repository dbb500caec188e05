// Matrix products.
#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "server/onnx/operator.h"

namespace convlane::onnx {
namespace {

using enum Function;

Result MultiplyMatrices(Builder& builder, Value a, Value b) {
  if (builder.elements(a) > 0 && builder.elements(b) > 0) return builder.Apply(MatMul{}, {a, b});
  const Dims left = builder.shape(a);
  const Dims right = builder.shape(b);
  if (left.size() < 2 || right.size() < 2 || left.back() != right.end()[-2]) {
    return Invalid("the shapes ", ToString(left), " and ", ToString(right), " do not multiply");
  }
  ASSIGN_OR_RETURN(const Dims batch, CommonShape(Part(left, 0, std::ssize(left) - 2),
                                                 Part(right, 0, std::ssize(right) - 2)));
  return builder.Filled(builder.dtype(a), Joined({batch, {left.end()[-2], right.back()}}), 0);
}

// NumPy's matmul: a vector is a row on the left and a column on the right.
Result Multiply(Builder& builder, const Result& left, const Result& right) {
  ASSIGN_OR_RETURN(const Value a, left);
  ASSIGN_OR_RETURN(const Value b, right);
  for (const Value x : {a, b}) {
    if (IsFloat(builder.dtype(x))) continue;
    return Unsupported("the type ", ToString(builder.dtype(x)), " is not supported");
  }
  const bool is_row = builder.rank(a) == 1;
  const bool is_column = builder.rank(b) == 1;
  ASSIGN_OR_RETURN(const Value rows, is_row ? builder.Reshape(a, {1, builder.dim(a, 0)}) : a);
  ASSIGN_OR_RETURN(const Value columns, is_column ? builder.Reshape(b, {builder.dim(b, 0), 1}) : b);
  ASSIGN_OR_RETURN(const Value product, MultiplyMatrices(builder, rows, columns));
  Dims shape = builder.shape(product);
  if (is_row) shape.erase(shape.end() - 2);
  if (is_column) shape.pop_back();
  return builder.Reshape(product, shape);
}

Result MatrixProduct(Call& call) { return Multiply(call, call.input(0), call.input(1)); }

Result Gemm(Call& call) {
  const auto operand = [&](int index, std::string_view transposed) {
    Dims order = Iota(0, call.rank(call.input(index)));
    if (call.Int(transposed) != 0 && order.size() >= 2) std::swap(order.end()[-2], order.back());
    return call.Transpose(call.input(index), order);
  };
  const auto scaled = [&](const Result& x, float factor) {
    return factor == 1 ? x : call.Map(kMul, {x, call.Scalar(factor)});
  };
  Result product =
      scaled(Multiply(call, operand(0, "transA"), operand(1, "transB")), call.Float("alpha", 1));
  const float beta = call.Float("beta", 1);
  if (!call.has_input(2) || beta == 0) return product;
  return call.Map(kAdd, {product, scaled(call.input(2), beta)});
}

// A value in an Einsum, with a letter for each axis.
struct Term {
  Result value;
  std::string labels;
};

bool Has(std::string_view labels, char label) { return labels.find(label) != std::string::npos; }

// Those of `labels` that are in `other` (or are not).
std::string Among(std::string labels, std::string_view other, bool wanted = true) {
  std::erase_if(labels, [&](char label) { return Has(other, label) != wanted; });
  return labels;
}

// Sums over the axes that `labels` lacks, and puts the others in its order.
Term Arranged(Builder& builder, const Term& term, const std::string& labels) {
  if (!term.value.ok()) return term;
  Dims order;
  Dims shape;
  for (const char label : labels + Among(term.labels, labels, false)) {
    order.push_back(static_cast<int64_t>(term.labels.find(label)));
    if (Has(labels, label)) shape.push_back(builder.dim(*term.value, order.back()));
  }
  const Result sum = builder.Reduce(builder.Transpose(term.value, order), Reduction::kSum,
                                    Iota(std::ssize(labels), std::ssize(order)));
  return {builder.Reshape(sum, shape), labels};
}

// The product of two terms, summed over the labels that are not `kept`.
Term Contracted(Builder& builder, const Term& a, const Term& b, const std::string& kept) {
  const std::string shared = Among(a.labels, b.labels);
  const std::string batch = Among(shared, kept);
  const std::string inner = Among(shared, kept, false);
  const std::string rows = Among(Among(a.labels, shared, false), kept);
  const std::string columns = Among(Among(b.labels, shared, false), kept);
  Term left = Arranged(builder, a, batch + rows + inner);
  Term right = Arranged(builder, b, batch + inner + columns);
  if (!left.value.ok()) return left;
  if (!right.value.ok()) return right;

  const int64_t lead = std::ssize(batch);
  const auto as_matrices = [&](Value x, int64_t first_count) {
    const Dims shape = builder.shape(x);
    return builder.Reshape(x, Joined({Part(shape, 0, lead),
                                      {Product(Part(shape, lead, lead + first_count)),
                                       Product(Part(shape, lead + first_count))}}));
  };
  const Result product = Multiply(builder, as_matrices(*left.value, std::ssize(rows)),
                                  as_matrices(*right.value, std::ssize(inner)));
  if (!product.ok()) return {product};
  const Dims shape = Joined({Part(builder.shape(*product), 0, lead),
                             Part(builder.shape(*left.value), lead, lead + std::ssize(rows)),
                             Part(builder.shape(*right.value), lead + std::ssize(inner))});
  return {builder.Reshape(product, shape), batch + rows + columns};
}

// Replaces "..." by the last `count` digits, which stand for axes counted from the right.
absl::StatusOr<std::string> Expanded(std::string labels, int64_t count) {
  constexpr std::string_view kDigits = "76543210";
  static_assert(kDigits.size() == kMaxRank);
  const size_t dots = labels.find("...");
  if (dots != std::string::npos) labels.erase(dots, 3);
  for (const char label : labels) {
    if (!absl::ascii_isalpha(label)) return Invalid("the equation is malformed");
    if (std::ranges::count(labels, label) > 1) return Unsupported("diagonals are not supported");
  }
  if (dots != std::string::npos && count > 0) labels.insert(dots, kDigits.substr(kMaxRank - count));
  return labels;
}

Result Einsum(Call& call) {
  std::string equation = call.String("equation");
  std::erase(equation, ' ');
  const std::vector<std::string> sides = absl::StrSplit(equation, "->");
  const std::vector<std::string> words = absl::StrSplit(sides[0], ',');
  const std::vector<Result> inputs = call.inputs();
  if (words.size() != inputs.size() || sides.size() > 2) {
    return Invalid("the equation ", Quoted(equation), " does not fit ", inputs.size(), " inputs");
  }

  std::vector<Term> terms;
  std::string all;
  int64_t dotted_axes = 0;
  for (size_t i = 0; i < words.size(); ++i) {
    const int rank = call.rank(*inputs[i]);
    const int64_t dotted = Has(words[i], '.') ? rank + 3 - std::ssize(words[i]) : 0;
    ASSIGN_OR_RETURN(const std::string labels, Expanded(words[i], std::min<int64_t>(dotted, rank)));
    if (std::ssize(labels) != rank)
      return Invalid(Quoted(words[i]), " does not fit ", rank, " axes");
    dotted_axes = std::max(dotted_axes, dotted);
    terms.push_back({inputs[i], labels});
    all += labels;
  }
  std::string implied = all;  // Without "->", the letters that stand once, in order.
  std::erase_if(implied, [&](char label) {
    return !absl::ascii_isalpha(label) || std::ranges::count(all, label) > 1;
  });
  std::ranges::sort(implied);
  ASSIGN_OR_RETURN(const std::string wanted,
                   Expanded(sides.size() == 2 ? sides[1] : "..." + implied, dotted_axes));
  if (Among(wanted, all) != wanted) return Invalid("the result has a label that no input has");

  Term total = terms[0];
  for (size_t i = 1; i < terms.size() && total.value.ok(); ++i) {
    std::string kept = wanted;
    for (size_t later = i + 1; later < terms.size(); ++later) kept += terms[later].labels;
    total = Contracted(call, total, terms[i], kept);
  }
  return Arranged(call, total, wanted).value;
}

constexpr Operator kOperators[] = {
    {"Einsum", Einsum, "x*", "equation:string"},
    {"Gemm", Gemm, "xx|x", "alpha:float beta:float transA:int transB:int"},
    {"MatMul", MatrixProduct, "xx"},
};

}  // namespace

std::span<const Operator> MatrixOperators() { return kOperators; }

}  // namespace convlane::onnx
