// Each merged convolution becomes a channel slice of one result. Operations read a slice in place.
// A concatenation does too, if the slice is at an end of both (see layout.cc): the order of the
// stack sees to that.
#include <algorithm>
#include <ranges>
#include <string>
#include <vector>

#include "kernels/ops/key.h"
#include "server/graph/layout.h"
#include "server/graph/passes/passes.h"
#include "server/graph/passes/rewriter.h"
#include "server/graph/uses.h"

namespace convlane::graph {
namespace {

struct Readers {
  int operations = 0;  // With views that lead only to attention, whose rows may lie at any pitch.
  int attentions = 0;  // Among those.
  const Node* concat = nullptr;  // One that joins channels.
};

struct Stack {
  std::vector<Value> members;  // The convolutions' results in the old graph.
  Maybe merged;
};

class Merger {
 public:
  Merger(const Graph& graph, const LayoutRules& rules)
      : graph_(graph), uses_(graph), readers_(graph), places_(graph) {
    for (const Node* node : uses_.live_nodes | std::views::reverse) {
      const auto* concat = As<Concat>(node->action);
      const Value result = node->outputs[0];
      const bool attends = As<Attention>(node->action) ||
                           ((As<Reshape>(node->action) || As<Transpose>(node->action)) &&
                            readers_[result].attentions == uses_.count[result]);
      for (const Value input : node->inputs) {
        if (attends) ++readers_[input].attentions;
        if (attends || As<Op>(node->action)) ++readers_[input].operations;
        if (concat && concat->axis == 1 && !readers_[input].concat) readers_[input].concat = node;
      }
    }
    absl::flat_hash_map<std::string, size_t> by_key;
    for (const Node* node : uses_.live_nodes) {
      if (!CanMerge(*node, rules)) continue;
      std::string key;
      AppendToKey(key, node->inputs[Conv::kX], graph.type(node->outputs[0]).dtype());
      AppendKey(*As<Op>(node->action), key);
      const auto [entry, is_new] = by_key.try_emplace(std::move(key), stacks_.size());
      if (is_new) stacks_.emplace_back();
      stacks_[entry->second].members.push_back(node->outputs[0]);
    }
    for (Stack& stack : stacks_) {
      stack.members = Ordered(stack.members);
      if (stack.members.size() < 2) continue;
      int64_t start = 0;
      for (const Value member : stack.members) {
        places_[member] = {&stack, start};
        start += graph.type(member).dim(1);
      }
    }
  }

  Maybe operator()(Rewriter& rewriter, const Draft& draft) {
    const auto [stack, start] = places_[draft.source.outputs[0]];
    if (!stack) return std::nullopt;
    if (!stack->merged) {
      const auto stacked = [&](int input) {
        std::vector<Maybe> parts;
        for (const Value member : stack->members) {
          parts.emplace_back(
              rewriter.Constant(*graph_.constant(graph_.producer(member)->inputs[input])));
        }
        return rewriter.Concatenated(parts, 0);
      };
      stack->merged = rewriter.Apply(
          *draft.as<Op>(), {draft.inputs[Conv::kX], stacked(Conv::kWeights), stacked(Conv::kBias)},
          draft.type.dtype());
    }
    return rewriter.Sliced(stack->merged, 1, start, draft.type.dim(1));
  }

 private:
  struct Place {
    Stack* stack = nullptr;
    int64_t start = 0;
  };

  bool OnlyOperationsRead(Value value) const {
    return readers_[value].operations == uses_.count[value];
  }

  bool CanMerge(const Node& node, const LayoutRules& rules) const {
    const auto* conv = As<Conv>(node.action);
    if (!conv || conv->groups != 1 || conv->residual != Conv::Residual::kNone) return false;
    const Value result = node.outputs[0];
    const TensorType& type = graph_.type(result);
    const Readers& readers = readers_[result];
    return type.dim(1) % PixelMultiple(type.dtype(), rules) == 0 &&
           readers.operations + (readers.concat ? 1 : 0) == uses_.count[result];
  }

  // Those that no concatenation reads, and those that one begins or ends with.
  std::vector<Value> Ordered(const std::vector<Value>& siblings) const {
    std::vector<Value> stack;
    const Node* concat = nullptr;
    for (const Value sibling : siblings) {
      if (!readers_[sibling].concat) stack.push_back(sibling);
      if (!concat) concat = readers_[sibling].concat;
    }
    if (!concat) return stack;
    const std::vector<Value>& parts = concat->inputs;
    // Siblings are in the graph's order, which is that of their values.
    const auto is_sibling = [&](Value part) { return std::ranges::binary_search(siblings, part); };
    const auto head_end = std::ranges::find_if_not(parts, is_sibling);
    const auto tail = std::find_if_not(parts.rbegin(), parts.rend(), is_sibling).base();
    // One that is placed in something larger has no room around it.
    if (!stack.empty() && !OnlyOperationsRead(concat->outputs[0])) return stack;
    if (parts.end() - tail >= head_end - parts.begin()) {
      stack.insert(stack.begin(), tail, parts.end());
    } else {
      stack.insert(stack.end(), parts.begin(), head_end);
    }
    return stack;
  }

  const Graph& graph_;
  const Uses uses_;
  ByValue<Readers> readers_;
  ByValue<Place> places_;
  std::vector<Stack> stacks_;
};

}  // namespace

absl::StatusOr<Graph> MergeSiblings(const Graph& graph, const LayoutRules& rules) {
  Merger merger(graph, rules);
  return Rewriter::Run(graph,
                       [&](Rewriter& rewriter, Draft& draft) { return merger(rewriter, draft); });
}

}  // namespace convlane::graph
