#include "kernels/cudnn/tasks.h"

#include <algorithm>
#include <iterator>

#include "absl/status/status_macros.h"
#include "kernels/cuda/backend.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::cudnn {
namespace {

// What a graph's tensors stand for in one task.
struct Arguments {
  std::vector<Graph::Tensor> tensors;
  std::vector<Operand> inputs;
  Operand result;
  std::optional<Operand> workspace;
};

absl::Status Launch(const Engine& engine, const Arguments& arguments, const Bindings& bindings) {
  using enum Graph::Tensor::Source;
  struct alignas(kAlignmentBytes) Scalar {
    float value;
  };
  std::vector<Scalar> scalars(arguments.tensors.size());  // Read as the launch is queued.
  std::vector<int64_t> ids;
  std::vector<void*> addresses;
  for (Graph::Id id = 0; id < std::ssize(arguments.tensors); ++id) {
    const auto& [source, index, scalar, view] = arguments.tensors[id];
    if (source == kVirtual) continue;
    ids.push_back(Graph::UniqueId(id));
    if (source == kInput) addresses.push_back(bindings.Address(arguments.inputs[index]));
    if (source == kPacked) addresses.push_back(bindings.packed[index]);
    if (source == kScalar) addresses.push_back(&(scalars[id] = {scalar}));
    if (source == kResult) addresses.push_back(bindings.Address(arguments.result));
  }
  return engine.Run(ids, addresses,
                    arguments.workspace ? bindings.Address(*arguments.workspace) : nullptr,
                    bindings.stream);
}

class Builder {
 public:
  Builder(Program& program, int step, const Choices& choices, const cuda::Target& target)
      : program_(program),
        index_(step),
        step_(program.steps[step]),
        inputs_(step_.inputs()),
        choices_(choices),
        target_(target) {}

  absl::StatusOr<Task> Whole() {
    return GraphTask(*choices_.lowering.whole, choices_.whole, step_.output());
  }

  // cuDNN's fast max pool spreads NaN even when told not to (9.17 to 9.19). So our pool of one
  // element first turns NaN into minus infinity.
  absl::StatusOr<std::vector<Task>> MaxPool() {
    const TensorType type = step_.input().view.type();
    Pool alone{.kind = Pool::Kind::kMax};
    for (int axis = 2; axis < type.rank(); ++axis) {
      ASSIGN_OR_RETURN(const Window window, Window::Make({.in = type.dim(axis)}));
      alone.windows.push_back(window);
    }
    inputs_[0] = program_.AddBuffer(Buffer::Role::kTemporary, View::ChannelsLast(type));
    std::vector<Task> tasks;
    RETURN_IF_ERROR(AddOurs(alone, {step_.input()}, inputs_[0], tasks));
    ASSIGN_OR_RETURN(tasks.emplace_back(), Whole());
    return tasks;
  }

  // The bare convolution, and then our kernels that finish it.
  absl::StatusOr<std::vector<Task>> InParts() {
    const Lowering& lowering = choices_.lowering;
    Operand sums = program_.AddBuffer(Buffer::Role::kTemporary, lowering.sums.whole);
    ASSIGN_OR_RETURN(Task first, GraphTask(*lowering.bare, choices_.bare, sums));
    std::vector<Task> tasks = {std::move(first)};
    sums.view = lowering.sums.wanted;
    if (const Conv* conv = std::get_if<Conv>(&step_.op())) {
      RETURN_IF_ERROR(AddEpilogue(*conv, sums, tasks));
    } else {
      RETURN_IF_ERROR(AddOurs(Copy{}, {sums}, step_.output(), tasks));
    }
    return tasks;
  }

 private:
  absl::StatusOr<Task> GraphTask(const Graph& graph, const Engines& engines,
                                 const Operand& result) {
    Task task{.provider = "cudnn",
              .steps = {index_},
              .writes = {result},
              .packings = choices_.lowering.packings};
    Arguments arguments{.tensors = graph.tensors(), .inputs = inputs_, .result = result};
    for (const Graph::Tensor& tensor : graph.tensors()) {
      if (tensor.source != Graph::Tensor::Source::kInput) continue;
      task.reads.push_back(inputs_[tensor.index]);
    }
    int64_t bytes = 0;
    for (const auto& engine : engines) bytes = std::max(bytes, engine->workspace_bytes());
    if (bytes > 0) {
      ASSIGN_OR_RETURN(const TensorType words,
                       TensorType::Make(DType::kInt64, {CeilDiv(bytes, SizeOf(DType::kInt64))}));
      arguments.workspace = program_.AddBuffer(Buffer::Role::kTemporary, View::Dense(words));
      task.writes.push_back(*arguments.workspace);
    }
    for (const auto& engine : engines) {
      task.kernels.push_back(
          {.name = engine->name(), .run = [engine, arguments](const Bindings& at) {
             return Launch(*engine, arguments, at);
           }});
    }
    return task;
  }

  absl::Status AddEpilogue(const Conv& conv, const Operand& sums, std::vector<Task>& tasks) {
    Operand bias = step_.input(Conv::kBias);
    bias.view.shape = sums.view.shape;
    bias.view.strides = Dims(sums.view.rank(), 0);
    bias.view.strides[1] = 1;
    const Elementwise add{.function = Function::kAdd};
    const Elementwise add_and_activate{.function = Function::kAdd, .activation = conv.activation};
    if (conv.residual == Conv::Residual::kNone) {
      return AddOurs(add_and_activate, {sums, bias}, step_.output(), tasks);
    }
    const bool before = conv.residual == Conv::Residual::kBeforeActivation;
    const Operand biased =
        program_.AddBuffer(Buffer::Role::kTemporary, View::ChannelsLast(sums.view.type()));
    RETURN_IF_ERROR(AddOurs(before ? add : add_and_activate, {sums, bias}, biased, tasks));
    return AddOurs(before ? add_and_activate : add, {biased, step_.input(Conv::kResidual)},
                   step_.output(), tasks);
  }

  absl::Status AddOurs(const Op& op, std::vector<Operand> inputs, const Operand& output,
                       std::vector<Task>& tasks) {
    ASSIGN_OR_RETURN(Step helper, Step::Make(op, std::move(inputs), {output}));
    program_.steps.push_back(std::move(helper));
    absl::StatusOr<std::vector<Task>> ours =
        cuda::CompileStep(program_, static_cast<int>(program_.steps.size()) - 1, target_);
    program_.steps.pop_back();
    RETURN_IF_ERROR(ours.status());
    for (Task& task : *ours) {
      task.steps = {index_};
      tasks.push_back(std::move(task));
    }
    return absl::OkStatus();
  }

  Program& program_;
  int index_;
  Step step_;
  std::vector<Operand> inputs_;  // As the graphs read them.
  const Choices& choices_;
  const cuda::Target& target_;
};

// Adds to `task` the other way to do its step: each kernel of the first of `parts`, followed by
// the rest of them, which have no packings.
void OfferInSequence(const std::vector<Task>& parts, Task& task) {
  const auto lists = [](const std::vector<Operand>& operands, const Operand& operand) {
    return std::ranges::count(operands, operand.buffer, &Operand::buffer) > 0;
  };
  std::vector<Kernel> rest;
  std::vector<Operand> written;
  for (const Task& part : parts) {
    for (const Operand& operand : part.reads) {
      if (!lists(written, operand) && std::ranges::count(task.reads, operand) == 0) {
        task.reads.push_back(operand);
      }
    }
    for (const Operand& operand : part.writes) {
      written.push_back(operand);
      if (!lists(task.writes, operand)) task.writes.push_back(operand);
    }
    if (&part != &parts.front()) rest.push_back(part.kernels.front());
  }
  for (const Kernel& first : parts.front().kernels) {
    task.kernels.push_back({.name = first.name + ", then cuda " + rest.back().name,
                            .run = [first, rest](const Bindings& bindings) {
                              absl::Status status = first.run(bindings);
                              for (const Kernel& next : rest) {
                                if (status.ok()) status = next.run(bindings);
                              }
                              return status;
                            }});
  }
}

}  // namespace

absl::StatusOr<std::vector<Task>> TasksFor(Program& program, int step, const Choices& choices,
                                           const cuda::Target& target) {
  if (choices.whole.empty() && choices.bare.empty()) {
    return cuda::CompileStep(program, step, target);
  }
  Builder builder(program, step, choices, target);
  if (choices.whole.empty()) return builder.InParts();
  const Pool* pool = std::get_if<Pool>(&program.steps[step].op());
  if (pool != nullptr && pool->kind == Pool::Kind::kMax) return builder.MaxPool();
  ASSIGN_OR_RETURN(Task task, builder.Whole());
  if (!choices.bare.empty()) {
    // A fused engine is not always the faster, so tuning gets both.
    ASSIGN_OR_RETURN(const std::vector<Task> parts, builder.InParts());
    OfferInSequence(parts, task);
  }
  return std::vector{std::move(task)};
}

}  // namespace convlane::cudnn
