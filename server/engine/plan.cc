#include "server/engine/plan.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "server/engine/arena.h"
#include "server/engine/order.h"

namespace convlane::engine {
namespace {

constexpr std::string_view kOutOfMemory = "convlane/out-of-memory";  // A status's payload.

// For a constant that a task reads as it is.
Packing PlainPacking(int buffer, int64_t bytes) {
  return {.format = "plain",
          .constants = {buffer},
          .bytes = bytes,
          .pack = [](std::span<const Tensor> constants, std::span<std::byte> packed) {
            std::memcpy(packed.data(), constants[0].bytes().data(), packed.size());
            return absl::OkStatus();
          }};
}

template <class Bytes>
absl::Status CheckBuffers(std::string_view kind, std::span<const Bytes> buffers,
                          const std::vector<Plan::Port>& ports) {
  if (buffers.size() != ports.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("there are ", buffers.size(), " ", kind, "s; the plan has ", ports.size()));
  }
  for (size_t i = 0; i < ports.size(); ++i) {
    if (std::ssize(buffers[i]) >= ports[i].bytes) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("the buffer of ", kind, " '", ports[i].name, "' has ", buffers[i].size(),
                     " bytes; ", ToString(ports[i].view.type()), " needs ", ports[i].bytes));
  }
  return absl::OkStatus();
}

absl::Status CheckApart(const Plan::Port& port, const std::byte* data, const Plan::Port& other,
                        const std::byte* other_data) {
  const std::less<> before;
  if (!before(data, other_data + other.bytes) || !before(other_data, data + port.bytes)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("the buffer of output '", port.name, "' overlaps that of '", other.name, "'"));
}

}  // namespace

bool IsOutOfMemory(const absl::Status& status) {
  return status.GetPayload(kOutOfMemory).has_value();
}

absl::StatusOr<std::unique_ptr<Plan>> Plan::Build(Program program, const Backend& backend,
                                                  const PlanOptions& options) {
  std::unique_ptr<Plan> plan(new Plan(backend));
  absl::Status status = plan->SetUp(std::move(program), options);
  if (status.ok()) return plan;
  if (absl::IsResourceExhausted(status)) status.SetPayload(kOutOfMemory, absl::Cord());
  return status;
}

absl::Status Plan::SetUp(Program program, const PlanOptions& options) {
  ASSIGN_OR_RETURN(Compiled compiled, backend_.Compile(std::move(program)));
  program_ = std::move(compiled.program);
  ASSIGN_OR_RETURN(queue_, backend_.device().NewQueue());
  RETURN_IF_ERROR(AllocateBuffers(std::move(compiled.tasks)));
  RETURN_IF_ERROR(ClearArena());
  RETURN_IF_ERROR(LoadWeights(options.weights));
  if (options.tuner) {
    RETURN_IF_ERROR(Tune(*options.tuner));
  }
  return Record();
}

absl::Status Plan::AllocateBuffers(std::vector<Task> tasks) {
  const std::vector<Buffer>& buffers = program_.buffers;
  ASSIGN_OR_RETURN(const TaskOrder order, TaskOrder::Make(tasks, static_cast<int>(buffers.size())));
  const Arena arena = LayOutArena(buffers, tasks, order);
  arena_bytes_ = device_bytes_ = std::max(arena.bytes, kBufferAlignment);
  ASSIGN_OR_RETURN(arena_, backend_.device().Allocate(arena_bytes_));
  for (const std::optional<int64_t> offset : arena.offsets) {
    addresses_.push_back(offset ? arena_.get() + *offset : nullptr);
  }
  for (int i = 0; i < std::ssize(tasks); ++i) {
    tasks_.push_back({.task = std::move(tasks[i]), .after = order.after(i)});
  }
  const auto bound = [&](const Program::Port& port) {
    const auto& [buffer, view] = port.operand;
    return Port{port.name, view, addresses_[buffer], view.BytesNeeded()};
  };
  for (const Program::Port& port : program_.inputs) inputs_.push_back(bound(port));
  for (const Program::Port& port : program_.outputs) outputs_.push_back(bound(port));
  return absl::OkStatus();
}

absl::Status Plan::LoadWeights(WeightStore* shared_store) {
  std::vector<std::byte**> destinations;  // Where the address of each packing belongs.
  std::vector<bool> is_loaded(program_.buffers.size());
  for (BoundTask& bound : tasks_) {
    bound.packed.resize(bound.task.packings.size());
    for (size_t i = 0; i < bound.packed.size(); ++i) {
      packings_.push_back(bound.task.packings[i]);
      destinations.push_back(&bound.packed[i]);
    }
    for (const Operand& read : bound.task.reads) {
      const std::optional<Tensor>& constant = program_.buffers[read.buffer].constant;
      if (!constant || is_loaded[read.buffer]) continue;
      is_loaded[read.buffer] = true;
      packings_.push_back(PlainPacking(read.buffer, constant->type().bytes()));
      destinations.push_back(&addresses_[read.buffer]);
    }
  }

  Device& device = backend_.device();
  shares_weights_ = shared_store != nullptr;
  ASSIGN_OR_RETURN(weights_, shares_weights_
                                 ? shared_store->Get(packings_, program_.buffers, device, *queue_)
                                 : Pack(packings_, program_.buffers, device, *queue_));
  for (size_t i = 0; i < weights_.size(); ++i) {
    *destinations[i] = weights_[i]->memory.get();
    if (!shares_weights_) device_bytes_ += weights_[i]->bytes;
  }
  for (Buffer& buffer : program_.buffers) buffer.constant.reset();
  return absl::OkStatus();
}

// A queue can only copy, so this doubles a run of zeros until it fills the arena.
absl::Status Plan::ClearArena() {
  const std::vector<std::byte> zeros(std::min<int64_t>(arena_bytes_, int64_t{64} << 10));
  absl::Status status = queue_->Copy(arena_.get(), zeros.data(), std::ssize(zeros));
  for (int64_t done = std::ssize(zeros); done < arena_bytes_ && status.ok(); done *= 2) {
    status = queue_->Copy(arena_.get() + done, arena_.get(), std::min(done, arena_bytes_ - done));
  }
  status.Update(queue_->Wait());
  return status;
}

absl::Status Plan::Tune(Tuner& tuner) {
  for (BoundTask& bound : tasks_) {
    ASSIGN_OR_RETURN(bound.kernel, tuner.Choose(program_, bound.task, BindingsOf(bound), *queue_));
  }
  return absl::OkStatus();
}

absl::Status Plan::Record() {
  std::vector<Launch> launches;
  for (const BoundTask& bound : tasks_) {
    const auto run = [&kernel = bound.task.kernels[bound.kernel],
                      bindings = BindingsOf(bound)](StreamHandle stream) {
      return kernel.run({.buffers = bindings.buffers, .packed = bindings.packed, .stream = stream});
    };
    launches.push_back({.run = run, .after = bound.after});
  }
  ASSIGN_OR_RETURN(recording_, queue_->Record(std::move(launches)));
  return absl::OkStatus();
}

Bindings Plan::BindingsOf(const BoundTask& task) const {
  return {.buffers = addresses_, .packed = task.packed};
}

absl::Status Plan::Run(std::span<const std::span<const std::byte>> inputs,
                       std::span<const std::span<std::byte>> outputs) {
  RETURN_IF_ERROR(CheckBuffers("input", inputs, inputs_));
  RETURN_IF_ERROR(CheckBuffers("output", outputs, outputs_));
  for (size_t i = 0; i < outputs.size(); ++i) {
    for (size_t j = 0; j < inputs.size(); ++j) {
      RETURN_IF_ERROR(CheckApart(outputs_[i], outputs[i].data(), inputs_[j], inputs[j].data()));
    }
    for (size_t j = 0; j < i; ++j) {
      RETURN_IF_ERROR(CheckApart(outputs_[i], outputs[i].data(), outputs_[j], outputs[j].data()));
    }
  }

  absl::Status status = [&]() -> absl::Status {
    for (size_t i = 0; i < inputs.size(); ++i) {
      RETURN_IF_ERROR(queue_->Copy(inputs_[i].address, inputs[i].data(), inputs_[i].bytes));
    }
    RETURN_IF_ERROR(queue_->Replay(*recording_));
    for (size_t i = 0; i < outputs.size(); ++i) {
      RETURN_IF_ERROR(queue_->Copy(outputs[i].data(), outputs_[i].address, outputs_[i].bytes));
    }
    return absl::OkStatus();
  }();
  status.Update(queue_->Wait());  // Also after a failure: the caller's memory may be in use.
  return status;
}

absl::StatusOr<std::vector<Tensor>> Plan::Run(std::span<const Tensor> inputs) {
  std::vector<std::span<const std::byte>> from;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (i < inputs_.size() && inputs[i].type() != inputs_[i].view.type()) {
      return absl::InvalidArgumentError(absl::StrCat("input '", inputs_[i].name, "' is ",
                                                     ToString(inputs[i].type()), "; it must be ",
                                                     ToString(inputs_[i].view.type())));
    }
    if (i < inputs_.size() && !inputs_[i].view.IsDense()) {
      return absl::InvalidArgumentError(
          absl::StrCat("input '", inputs_[i].name, "' has strides; it must be given as bytes"));
    }
    from.push_back(inputs[i].bytes());
  }
  std::vector<Tensor> outputs;
  std::vector<std::span<std::byte>> to;
  for (const Port& port : outputs_) {
    to.push_back(outputs.emplace_back(port.view.type()).mutable_bytes());
  }
  RETURN_IF_ERROR(Run(from, to));
  return outputs;
}

absl::Status Plan::Rebind(const Program& program) {
  if (shares_weights_) return absl::FailedPreconditionError("the plan shares its weights");
  return Repack(weights_, packings_, program.buffers, backend_.device(), *queue_);
}

}  // namespace convlane::engine
