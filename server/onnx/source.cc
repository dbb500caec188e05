#include "server/onnx/source.h"

#include <set>
#include <unordered_map>
#include <utility>

namespace convlane::onnx {
namespace {

// A node's inputs, and what its branches read from around them.
std::vector<std::string> NamesRead(const Node& node) {
  std::vector<std::string> names = node.inputs;
  std::erase(names, "");
  for (const auto& [name, attribute] : node.attributes) {
    if (const auto* branch = std::get_if<std::shared_ptr<const Body>>(&attribute)) {
      names.insert(names.end(), (*branch)->free_names.begin(), (*branch)->free_names.end());
    }
  }
  return names;
}

}  // namespace

absl::Status Arrange(Body& body) {
  const int count = static_cast<int>(body.nodes.size());
  std::unordered_map<std::string, int> producers;
  for (int index = 0; index < count; ++index) {
    for (const std::string& name : body.nodes[index].outputs) {
      if (name.empty()) continue;
      if (body.initializers.contains(name) || !producers.emplace(name, index).second) {
        return Invalid("the value ", Quoted(name), " is defined twice");
      }
    }
  }

  std::set<std::string> needed;
  std::vector<int> waits(count, -1);  // For a needed node, its reads of nodes not yet placed.
  std::vector<std::vector<int>> readers(count);
  std::set<int> ready;  // Taking the lowest first keeps the file's order where that is right.
  for (std::vector<std::string> stack = body.outputs; !stack.empty();) {
    const auto producer = producers.find(stack.back());
    needed.insert(std::move(stack.back()));
    stack.pop_back();
    if (producer == producers.end() || waits[producer->second] >= 0) continue;
    const int index = producer->second;
    waits[index] = 0;
    for (std::string& name : NamesRead(body.nodes[index])) {
      if (const auto earlier = producers.find(name); earlier != producers.end()) {
        readers[earlier->second].push_back(index);
        ++waits[index];
      }
      stack.push_back(std::move(name));
    }
    if (waits[index] == 0) ready.insert(index);
  }

  std::vector<Node> arranged;
  while (!ready.empty()) {
    const int index = ready.extract(ready.begin()).value();
    Node& node = arranged.emplace_back(std::move(body.nodes[index]));
    for (std::string& name : node.outputs) {
      if (!needed.contains(name)) name.clear();
    }
    for (const int reader : readers[index]) {
      if (--waits[reader] == 0) ready.insert(reader);
    }
  }
  for (int index = 0; index < count; ++index) {
    if (waits[index] <= 0) continue;
    return Invalid("the graph has a cycle, at or before node ", Quoted(body.nodes[index].name));
  }

  body.nodes = std::move(arranged);
  std::erase_if(body.initializers, [&](const auto& each) { return !needed.contains(each.first); });
  for (const std::string& name : needed) {
    if (!producers.contains(name) && !body.initializers.contains(name)) {
      body.free_names.push_back(name);
    }
  }
  return absl::OkStatus();
}

}  // namespace convlane::onnx
