#include "server/onnx/functions.h"

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "absl/status/status_macros.h"
#include "server/onnx/limits.h"
#include "server/onnx/source.h"

namespace convlane::onnx {
namespace {

using ::onnx::AttributeProto;
using ::onnx::FunctionProto;
using ::onnx::GraphProto;
using ::onnx::NodeProto;
using Nodes = google::protobuf::RepeatedPtrField<NodeProto>;

// Functions that call one another can grow exponentially, so each copy is counted before it is
// made.
class Budget {
 public:
  explicit Budget(size_t given_bytes) : limit_(given_bytes + kMaxInlinedBytes) {}

  absl::Status SpendBytes(size_t bytes) {
    bytes_ += bytes;
    if (bytes_ <= limit_) return absl::OkStatus();
    return Invalid("its functions make the model grow by more bytes than the limit, ",
                   kMaxInlinedBytes);
  }
  absl::Status SpendNode() {
    if (++nodes_ <= kMaxNodes) return absl::OkStatus();
    return Invalid("with its functions' nodes, the model has more nodes than the limit, ",
                   kMaxNodes);
  }

 private:
  size_t limit_;
  size_t bytes_ = 0;
  int nodes_ = 0;
};

// Fits a function's nodes to one call.
class Instance {
 public:
  Instance(const FunctionProto& function, const NodeProto& call, int number, Budget& budget)
      : function_(function),
        call_(call),
        suffix_(absl::StrCat(kCallMark, number)),
        budget_(budget) {
    for (int i = 0; i < function.input_size(); ++i) {
      arguments_[function.input(i)] = i < call.input_size() ? std::string_view(call.input(i)) : "";
    }
    for (const auto* attributes : {&function.attribute_proto(), &call.attribute()}) {
      for (const AttributeProto& attribute : *attributes)
        attributes_[attribute.name()] = &attribute;
    }
  }

  absl::StatusOr<Nodes> Make() {
    if (call_.input_size() > function_.input_size() ||
        call_.output_size() > function_.output_size()) {
      return Invalid("node ", Quoted(call_.name()),
                     " has more inputs or outputs than its function, ", Quoted(function_.name()));
    }
    RETURN_IF_ERROR(budget_.SpendBytes(function_.SpaceUsedLong()));
    Nodes nodes = function_.node();
    RETURN_IF_ERROR(Fit(nodes));
    // A result may also be an input, or another result.
    for (int i = 0; i < call_.output_size(); ++i) {
      if (call_.output(i).empty()) continue;
      NodeProto& result = *nodes.Add();
      result.set_op_type("Identity");
      result.add_output(call_.output(i));
      RETURN_IF_ERROR(Rename(*result.add_input() = function_.output(i)));
    }
    return nodes;
  }

 private:
  // Parts a value's name from the number of its call. It is not UTF-8, so no valid name has it.
  static constexpr std::string_view kCallMark = "\xFF";

  absl::Status Rename(std::string& name) {
    if (name.empty()) return absl::OkStatus();
    const auto argument = arguments_.find(name);
    name = argument == arguments_.end() ? name + suffix_ : std::string(argument->second);
    return budget_.SpendBytes(name.size());
  }

  absl::Status Fit(Nodes& nodes) {
    const std::string_view caller = call_.name().empty() ? call_.op_type() : call_.name();
    for (NodeProto& node : nodes) {
      node.set_name(absl::StrCat(caller.substr(0, kMaxNodeName), "/",
                                 node.name().empty() ? node.op_type() : node.name()));
      for (auto* names : {node.mutable_input(), node.mutable_output()}) {
        for (std::string& name : *names) RETURN_IF_ERROR(Rename(name));
      }
      RETURN_IF_ERROR(FitAttributes(node));
    }
    return absl::OkStatus();
  }

  absl::Status FitAttributes(NodeProto& node) {
    for (AttributeProto& attribute : std::exchange(*node.mutable_attribute(), {})) {
      if (attribute.ref_attr_name().empty()) {
        if (attribute.has_g()) {
          RETURN_IF_ERROR(Fit(*attribute.mutable_g()));
        }
        *node.add_attribute() = std::move(attribute);
      } else if (const auto given = attributes_.find(attribute.ref_attr_name());
                 given != attributes_.end()) {
        RETURN_IF_ERROR(budget_.SpendBytes(given->second->SpaceUsedLong()));
        (*node.add_attribute() = *given->second).set_name(attribute.name());
      }
    }
    return absl::OkStatus();
  }

  absl::Status Fit(GraphProto& branch) {
    for (auto& initializer : *branch.mutable_initializer())
      RETURN_IF_ERROR(Rename(*initializer.mutable_name()));
    for (auto& output : *branch.mutable_output()) RETURN_IF_ERROR(Rename(*output.mutable_name()));
    return Fit(*branch.mutable_node());
  }

  const FunctionProto& function_;
  const NodeProto& call_;
  const std::string suffix_;
  Budget& budget_;
  std::map<std::string_view, std::string_view> arguments_;  // Empty for those left out.
  std::map<std::string_view, const AttributeProto*> attributes_;
};

class Inliner {
 public:
  Inliner(const ::onnx::ModelProto& model, size_t function_bytes) : budget_(function_bytes) {
    for (const FunctionProto& function : model.functions()) {
      functions_[{function.domain(), function.name(), function.overload()}] = &function;
    }
  }

  // `nodes` lie within `calls` calls and `branches` branches.
  absl::Status Expand(Nodes nodes, Nodes& into, int calls, int branches) {
    if (calls > kMaxCallDepth) {
      return Invalid("the model's functions call themselves, or are nested deeper than the limit, ",
                     kMaxCallDepth);
    }
    if (branches > kMaxBranchDepth) {
      return Invalid("the model's subgraphs are nested deeper than the limit, ", kMaxBranchDepth);
    }
    for (NodeProto& node : nodes) {
      RETURN_IF_ERROR(budget_.SpendNode());
      const auto called = functions_.find({node.domain(), node.op_type(), node.overload()});
      if (called != functions_.end()) {
        ASSIGN_OR_RETURN(Nodes body, Instance(*called->second, node, ++instances_, budget_).Make());
        RETURN_IF_ERROR(Expand(std::move(body), into, calls + 1, branches));
        continue;
      }
      for (AttributeProto& attribute : *node.mutable_attribute()) {
        if (!attribute.has_g()) continue;
        Nodes& inner = *attribute.mutable_g()->mutable_node();
        RETURN_IF_ERROR(Expand(std::exchange(inner, {}), inner, calls, branches + 1));
      }
      *into.Add() = std::move(node);
    }
    return absl::OkStatus();
  }

 private:
  Budget budget_;
  int instances_ = 0;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const FunctionProto*>
      functions_;
};

}  // namespace

absl::Status InlineFunctions(::onnx::ModelProto& model) {
  if (model.functions().empty()) return absl::OkStatus();
  size_t bytes = 0;
  for (const FunctionProto& function : model.functions()) bytes += function.SpaceUsedLong();
  Nodes& nodes = *model.mutable_graph()->mutable_node();
  return Inliner(model, bytes).Expand(std::exchange(nodes, {}), nodes, 0, 0);
}

}  // namespace convlane::onnx
