#include "server/onnx/lower.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <unordered_map>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "server/onnx/advice.h"
#include "server/onnx/limits.h"
#include "server/onnx/operator.h"
#include "server/onnx/sizes/run_time_sizes.h"
#include "server/onnx/stand_ins.h"

namespace convlane::onnx {
namespace {

using Branch = std::shared_ptr<const Body>;

// PyTorch writes an If where a dynamic size decides a rank. Lowering takes the branch itself.
constexpr Operator kIf = {"If", nullptr, "k", "then_branch:graph else_branch:graph",
                          Operator::kAnyNumber};

const Operator* RowOf(const Node& node) {
  return node.op == kIf.name ? &kIf : FindOperator(node.op);
}

// The letter of Operator::inputs for input `index`, or 0 if the operator has no such input.
char RoleOf(const Operator& row, size_t index) {
  std::string letters(row.inputs);
  std::erase(letters, '|');
  if (letters.ends_with('*')) return letters[std::min(index, letters.size() - 2)];
  return index < letters.size() ? letters[index] : '\0';
}

bool MustBeKnown(char role) { return role == 'k' || role == 'w'; }

// What is wrong with an attribute, or nothing.
std::optional<std::string> AttributeProblem(const Operator& row, const std::string& name,
                                            const Attribute& value) {
  // In the order of Attribute's alternatives.
  constexpr std::array<std::string_view, 8> kKinds = {"int",    "float",  "string", "ints",
                                                      "floats", "tensor", "graph",  "strings"};
  for (const std::string_view word : absl::StrSplit(row.attributes, ' ', absl::SkipEmpty())) {
    const std::pair<std::string_view, std::string_view> parts = absl::StrSplit(word, ':');
    const auto [known_name, kind] = parts;
    if (known_name != name) continue;
    if (const auto* error = std::get_if<absl::Status>(&value)) {
      return absl::StrCat("attribute ", name, ": ", error->message());
    }
    if (kind == kKinds[value.index()]) return std::nullopt;
    if (std::ranges::count(kKinds, kind) > 0) {
      return absl::StrCat("attribute ", name, " is of kind ", kKinds[value.index()],
                          "; it must be ", kind);
    }
    const bool numeric = kind.front() <= '9';
    const auto* number = numeric ? std::get_if<int64_t>(&value) : nullptr;
    const auto* text = numeric ? nullptr : std::get_if<std::string>(&value);
    const std::string choice = number ? absl::StrCat(*number) : text ? *text : "";
    const std::vector<std::string_view> choices = absl::StrSplit(kind, '|');
    if (std::ranges::count(choices, choice) > 0) return std::nullopt;
    return absl::StrCat(name, " ", Quoted(choice), " is not supported, only ",
                        absl::StrJoin(choices, ", "));
  }
  return absl::StrCat("attribute ", Quoted(name), " is not supported");
}

class SupportReport {
 public:
  explicit SupportReport(const Source& source) : lines_(source.unsupported) { Check(source.body); }

  absl::Status status() const {
    std::vector<std::string> lines = lines_;
    for (const auto& [problem, nodes] : nodes_by_problem_) {
      lines.push_back(absl::StrCat(problem, nodes.size() == 1 ? " (node " : " (nodes ",
                                   absl::StrJoin(nodes, ", "), ")"));
    }
    if (lines.size() > kMaxLines) {
      lines.resize(kMaxLines);
      lines.emplace_back("...");
    }
    return lines.empty() ? absl::OkStatus() : Unsupported(absl::StrJoin(lines, "\n"));
  }

 private:
  static constexpr size_t kMaxLines = 200;
  static constexpr size_t kMaxNames = 20;  // On one line.

  void Check(const Body& body) {
    for (const auto& [name, tensor] : body.initializers) {
      if (tensor.ok() || lines_.size() > kMaxLines) continue;
      lines_.push_back(absl::StrCat("initializer ", Quoted(name), ": ", tensor.status().message()));
    }
    for (const Node& node : body.nodes) {
      if (const Operator* row = RowOf(node)) {
        Check(node, *row);
      } else {
        Note(absl::StrCat("operator ", Quoted(node.op), " is not supported; ", AdviceOn(node.op)),
             node);
      }
    }
  }

  void Check(const Node& node, const Operator& row) {
    const auto note = [&](const auto&... parts) {
      Note(absl::StrCat(row.name, ": ", parts...), node);
    };
    const size_t required = std::min(row.inputs.find_first_of("|*"), row.inputs.size());
    for (size_t index = 0; index < std::max(required, node.inputs.size()); ++index) {
      const bool given = index < node.inputs.size() && !node.inputs[index].empty();
      if (!given && index < required) note("input ", index, " is missing");
      if (given && RoleOf(row, index) == 0) note("input ", index, " is not supported");
    }
    for (size_t index = row.outputs; index < node.outputs.size(); ++index) {
      if (!node.outputs[index].empty()) note("output ", index, " is not supported");
    }
    for (const auto& [name, value] : node.attributes) {
      if (const auto problem = AttributeProblem(row, name, value)) note(*problem);
      if (const auto* branch = std::get_if<Branch>(&value)) Check(**branch);
    }
  }

  void Note(const std::string& problem, const Node& node) {
    if (nodes_by_problem_.size() > kMaxLines) return;
    std::vector<std::string>& names = nodes_by_problem_[problem];
    if (names.size() > kMaxNames) return;
    names.push_back(names.size() < kMaxNames ? Quoted(node.name) : "...");
  }

  std::vector<std::string> lines_;
  std::map<std::string, std::vector<std::string>> nodes_by_problem_;
};

class Lowering {
 public:
  Lowering(graph::Graph& graph, int opset)
      : graph_(graph),
        opset_(opset),
        first_value_(graph.value_count()),
        guards_(graph),
        stand_ins_(graph, tables_, guards_),
        sizes_(graph, tables_, guards_) {}

  Guards& guards() { return guards_; }
  StandIns& stand_ins() { return stand_ins_; }
  RunTimeSizes& sizes() { return sizes_; }
  void Define(const std::string& name, Operand operand) { values_[name] = std::move(operand); }

  absl::StatusOr<Operands> Add(const Body& body) {
    for (const std::string& name : body.free_names) {
      if (!values_.contains(name)) return Invalid("nothing defines the value ", Quoted(name));
    }
    for (const auto& [name, tensor] : body.initializers) {
      Define(name, StandIns::Stored(graph_.AddConstant(*tensor), body.initializer_types.at(name)));
    }
    for (const Node& node : body.nodes) {
      const std::string subject = absl::StrCat(node.op, " (node ", Quoted(node.name), ")");
      guards_.SetSubject(subject);
      RETURN_IF_ERROR(About(subject, Add(node)));
    }
    Operands outputs;
    for (const std::string& name : body.outputs) outputs.emplace_back(values_.at(name));
    return outputs;
  }

 private:
  absl::Status Add(const Node& node) {
    const Operator& row = *RowOf(node);
    Operands inputs(node.inputs.size());
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (node.inputs[index].empty()) continue;
      inputs[index] = values_.at(node.inputs[index]);
      if (MustBeKnown(RoleOf(row, index))) inputs[index] = sizes_.Settled(*inputs[index]);
    }

    graph_.SetNodeName(node.name);
    const auto as_is = [&](const Operands& operands) { return AddAsIs(row, node, operands); };
    const auto at_stored_sizes = [&](const Operands& operands) -> absl::StatusOr<Operands> {
      RETURN_IF_ERROR(CheckRoles(row, node, operands));
      if (&row == &kIf) return AddBranch(CallOf(node, operands));
      return stand_ins_.Lower(node, operands, as_is);
    };
    ASSIGN_OR_RETURN(const Operands outputs,
                     sizes_.Lower(node, CallOf(node, inputs), inputs, at_stored_sizes));
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      if (node.outputs[index].empty()) continue;
      if (index >= outputs.size() || !outputs[index]) return Invalid("it has no output ", index);
      Define(node.outputs[index], *outputs[index]);
    }
    if (graph_.value_count() - first_value_ <= kMaxValues) return absl::OkStatus();
    return Invalid("by here, the model has more tensors than the limit, ", kMaxValues);
  }

  Call CallOf(const Node& node, const Operands& inputs) {
    std::vector<std::optional<Value>> values;
    for (const auto& input : inputs)
      values.push_back(input ? std::optional(input->value) : std::nullopt);
    return {graph_, tables_, guards_, node, opset_, std::move(values)};
  }

  absl::StatusOr<Operands> AddAsIs(const Operator& row, const Node& node, const Operands& inputs) {
    Call call = CallOf(node, inputs);
    ASSIGN_OR_RETURN(const Value first, row.lower(call));
    call.SetOutput(0, first);
    Operands outputs(call.outputs().size());
    for (int index = 0; index < std::ssize(outputs); ++index) {
      if (!call.wants(index)) continue;
      ASSIGN_OR_RETURN(outputs[index].emplace().value, call.outputs()[index]);
    }
    if (outputs[0]) outputs[0]->counted = call.counted_axis();
    return outputs;
  }

  absl::Status CheckRoles(const Operator& row, const Node& node, const Operands& inputs) const {
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (!inputs[index]) continue;
      const absl::Status fits = CheckRole(RoleOf(row, index), inputs[index]->value);
      if (fits.ok()) continue;
      return {fits.code(), absl::StrCat("input ", index, ", ", Quoted(node.inputs[index]), ", ",
                                        fits.message())};
    }
    return absl::OkStatus();
  }

  absl::Status CheckRole(char role, Value input) const {
    if (MustBeKnown(role) && graph_.constant(input) == nullptr) {
      return Unsupported(
          "is not known until the model runs; export the model so that it follows from shapes and "
          "constants alone");
    }
    const int64_t elements = graph_.type(input).elements();
    if (role != 'k' || elements <= kMaxListLength) return absl::OkStatus();
    return Invalid("has ", elements, " elements; the limit is ", kMaxListLength);
  }

  absl::StatusOr<Operands> AddBranch(const Call& call) {
    const Dims condition = call.InputInts(0);
    if (condition.size() != 1) return Invalid("the condition must be one value");
    const auto* branch = call.Find<Branch>(condition[0] != 0 ? "then_branch" : "else_branch");
    if (branch == nullptr) return Invalid("a branch is missing");
    // A branch's names end with it, and may hide others until then.
    std::vector<std::pair<std::string, Operand>> hidden;
    const auto keep = [&](const std::string& name) {
      if (const auto found = values_.find(name); found != values_.end())
        hidden.emplace_back(*found);
    };
    for (const auto& [name, tensor] : (*branch)->initializers) keep(name);
    for (const Node& node : (*branch)->nodes) std::ranges::for_each(node.outputs, keep);
    ASSIGN_OR_RETURN(Operands outputs, Add(**branch));
    for (const auto& [name, operand] : hidden) Define(name, operand);
    return outputs;
  }

  graph::Graph& graph_;
  int opset_;
  int first_value_;
  TableBudget tables_;
  Guards guards_;
  StandIns stand_ins_;
  RunTimeSizes sizes_;
  std::unordered_map<std::string, Operand> values_;
};

void AddNeededConstants(const Body& body, std::set<std::string>& needed) {
  for (auto node = body.nodes.rbegin(); node != body.nodes.rend(); ++node) {
    const Operator& row = *RowOf(*node);
    const bool output_needed = std::ranges::any_of(
        node->outputs, [&](const std::string& name) { return needed.contains(name); });
    for (const auto& [name, attribute] : node->attributes) {
      const auto* branch = std::get_if<Branch>(&attribute);
      if (branch == nullptr) continue;
      if (output_needed) needed.insert((*branch)->outputs.begin(), (*branch)->outputs.end());
      AddNeededConstants(**branch, needed);
    }
    for (size_t index = 0; index < node->inputs.size(); ++index) {
      const char role = RoleOf(row, index);
      if (MustBeKnown(role) || (role == 'x' && output_needed)) needed.insert(node->inputs[index]);
    }
    needed.erase("");
  }
}

}  // namespace

absl::Status CheckSupport(const Source& source) { return SupportReport(source).status(); }

std::set<std::string> NeededConstants(const Source& source) {
  std::set<std::string> needed;
  AddNeededConstants(source.body, needed);
  return needed;
}

absl::StatusOr<std::vector<Value>> Lower(const Source& source, graph::Graph& graph,
                                         std::span<const Value> inputs, std::vector<Check>* checks,
                                         std::vector<OutputSize>* sizes) {
  Lowering lowering(graph, source.opset);
  for (size_t index = 0; index < inputs.size(); ++index) {
    const TensorType type = graph.type(inputs[index]);
    lowering.Define(source.inputs[index].name,
                    {type.elements() == 0 ? graph.AddConstant(Tensor(type)) : inputs[index]});
  }
  ASSIGN_OR_RETURN(const Operands operands, lowering.Add(source.body));
  std::vector<Value> outputs;
  for (const std::optional<Operand>& operand : operands) {
    // An output whose type the file does not state may be a DOUBLE.
    ASSIGN_OR_RETURN(const Operand plain, lowering.stand_ins().Rounded(*operand));
    if (operand->counted) {
      const auto index = static_cast<int>(outputs.size());
      const std::string subject = absl::StrCat("the output ", Quoted(source.outputs[index].name));
      if (sizes == nullptr) {
        return Invalid("the size of ", subject, " depends on values, so it is served only as a ",
                       "tensor; for frames, export the model without its NMS, or pad its outputs");
      }
      lowering.guards().SetSubject(subject);
      lowering.sizes().RequireWhole(*operand->counted);
      OutputSize& size = sizes->emplace_back(index, operand->counted->axis);
      ASSIGN_OR_RETURN(size.count, graph.Reshaped(operand->counted->count, {1, 1}));
    }
    outputs.push_back(plain.value);
  }
  if (checks != nullptr) {
    ASSIGN_OR_RETURN(*checks, lowering.guards().AddChecks());
  }
  // Constants and stand-in inputs may have changed a float's width on the way.
  Builder builder(graph);
  for (size_t index = 0; index < outputs.size(); ++index) {
    const DType declared = source.outputs[index].dtype;
    if (!IsFloat(declared) || !IsFloat(builder.dtype(outputs[index]))) continue;
    ASSIGN_OR_RETURN(outputs[index], builder.Convert(outputs[index], declared));
  }
  return outputs;
}

}  // namespace convlane::onnx
