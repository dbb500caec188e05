#include "tests/tester/runner.h"

#include <algorithm>
#include <cstring>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/ops/arithmetic.h"
#include "tests/oracle/elements.h"

namespace convlane::test {
namespace {

// An odd multiple of the alignment, so that no kernel can count on more.
constexpr int64_t kGuardBytes = 17 * kBufferAlignment;

const Kernel& KernelFor(const Task& task, int round) {
  return task.kernels[std::min<size_t>(round, task.kernels.size() - 1)];
}

std::vector<bool> UsedBuffers(const Compiled& compiled) {
  std::vector<bool> used(compiled.program.buffers.size());
  for (const Task& task : compiled.tasks) {
    for (const Operand& operand : task.reads) used[operand.buffer] = true;
    for (const Operand& operand : task.writes) used[operand.buffer] = true;
  }
  for (const Program::Port& port : compiled.program.inputs) used[port.operand.buffer] = true;
  for (const Program::Port& port : compiled.program.outputs) used[port.operand.buffer] = true;
  return used;
}

}  // namespace

absl::StatusOr<Runner> Runner::Make(Compiled compiled, std::span<const Case::Bytes> contents) {
  const std::vector<bool> used = UsedBuffers(compiled);
  Runner runner(std::move(compiled));
  runner.Reserve(0);
  const std::vector<Buffer>& buffers = runner.compiled_.program.buffers;
  for (size_t i = 0; i < buffers.size(); ++i) {
    runner.starts_.push_back(used[i] ? runner.Reserve(buffers[i].bytes) : kUnused);
    if (!used[i]) continue;
    std::byte* start = runner.before_.data() + runner.starts_[i];
    if (const std::optional<Tensor>& constant = buffers[i].constant) {
      std::ranges::copy(constant->bytes(), start);
    } else if (i < contents.size()) {
      std::ranges::copy(contents[i], start);
    }
  }
  for (const Task& task : runner.compiled_.tasks) {
    if (task.kernels.empty()) return absl::InternalError("a task has no kernel");
    runner.packed_starts_.emplace_back();
    for (const Packing& packing : task.packings) RETURN_IF_ERROR(runner.Pack(packing));
  }
  return runner;
}

int64_t Runner::Reserve(int64_t bytes) {
  const int64_t start = std::ssize(before_);
  before_.resize(start + RoundUp(bytes, kBufferAlignment) + kGuardBytes, Case::kPoison);
  return start;
}

absl::Status Runner::Pack(const Packing& packing) {
  std::vector<Tensor> constants;
  for (const int index : packing.constants) {
    const std::optional<Tensor>& constant = compiled_.program.buffers[index].constant;
    if (!constant) return absl::InternalError(absl::StrCat("packed #", index, " is no constant"));
    constants.push_back(*constant);
  }
  const int64_t start = Reserve(packing.bytes);
  packed_starts_.back().push_back(start);
  RETURN_IF_ERROR(packing.pack(constants, std::span(before_).subspan(start, packing.bytes)));
  if (std::ranges::all_of(std::span(before_).subspan(start + packing.bytes),
                          [](std::byte each) { return each == Case::kPoison; })) {
    return absl::OkStatus();
  }
  return absl::InternalError(absl::StrCat("packing ", packing.format, " wrote past its end"));
}

int Runner::rounds() const {
  size_t most = 1;
  for (const Task& task : compiled_.tasks) most = std::max(most, task.kernels.size());
  return static_cast<int>(most);
}

absl::Status Runner::Run(int round, Device& device) {
  const int64_t bytes = std::ssize(before_);
  if (!queue_) {
    ASSIGN_OR_RETURN(memory_, device.Allocate(bytes));
    ASSIGN_OR_RETURN(queue_, device.NewQueue());
  }
  const auto addresses = [&](const std::vector<int64_t>& starts) {
    std::vector<std::byte*> result;
    for (const int64_t at : starts) result.push_back(at == kUnused ? nullptr : memory_.get() + at);
    return result;
  };
  const std::vector<std::byte*> buffers = addresses(starts_);
  std::vector<Launch> launches;
  for (int i = 0; i < std::ssize(compiled_.tasks); ++i) {
    launches.push_back({.run = [&buffers, &kernel = KernelFor(compiled_.tasks[i], round),
                                packed = addresses(packed_starts_[i])](StreamHandle stream) {
      return kernel.run({.buffers = buffers, .packed = packed, .stream = stream});
    }});
    if (i > 0) launches.back().after = {i - 1};
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<Recording> recording, queue_->Record(std::move(launches)));

  after_.resize(bytes);
  absl::Status status = queue_->Copy(memory_.get(), before_.data(), bytes);
  status.Update(queue_->Replay(*recording));
  status.Update(queue_->Copy(after_.data(), memory_.get(), bytes));
  status.Update(queue_->Wait());
  RETURN_IF_ERROR(status);
  return CheckForStrayWrites();
}

absl::Status Runner::CheckForStrayWrites() const {
  const Program& program = compiled_.program;
  // Undoes the writes that are allowed; none should remain.
  Case::Bytes undone = after_;
  for (size_t i = 0; i < program.buffers.size(); ++i) {
    if (starts_[i] == kUnused || program.buffers[i].role != Buffer::Role::kTemporary) continue;
    std::fill_n(undone.data() + starts_[i], RoundUp(program.buffers[i].bytes, kBufferAlignment),
                Case::kPoison);
  }
  for (const Step& step : program.steps) {
    for (const auto& [buffer, view] : step.outputs()) {
      if (program.buffers[buffer].role != Buffer::Role::kOutput) continue;
      std::byte* start = undone.data() + starts_[buffer];
      VisitDType(view.dtype, [&]<class T>(T) {
        oracle::ForEachOffset(view, [&](int64_t offset) {
          std::fill_n(start + offset * sizeof(T), sizeof(T), Case::kPoison);
        });
      });
    }
  }
  if (std::memcmp(undone.data(), before_.data(), undone.size()) == 0) return absl::OkStatus();

  const int64_t stray = std::ranges::mismatch(undone, before_).in1 - undone.begin();
  int nearest = 0;
  for (int i = 0; i < std::ssize(starts_); ++i) {
    if (starts_[i] != kUnused && starts_[i] <= stray + kGuardBytes / 2) nearest = i;
  }
  return absl::InternalError(absl::StrCat("a stray write at byte ", stray - starts_[nearest],
                                          " of #", nearest, ", which has ",
                                          program.buffers[nearest].bytes, " bytes"));
}

std::string Runner::DescribeTasks(int round) const {
  std::string text;
  for (const Task& task : compiled_.tasks) {
    absl::StrAppend(&text, "ran ", task.provider, ": ", KernelFor(task, round).name, " (steps ",
                    absl::StrJoin(task.steps, ", "), "; round ", round, ")\n");
  }
  return text;
}

}  // namespace convlane::test
