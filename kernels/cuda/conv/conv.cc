#include "kernels/cuda/conv/conv.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "absl/status/status_macros.h"
#include "kernels/backend/staging.h"
#include "kernels/cuda/conv/families.h"

namespace convlane::cuda {
namespace conv {
namespace {

// Sums this short gain nothing from tensor cores, and splitting FP32 would dominate their error.
constexpr int kFewTerms = 16;

struct Family {
  Choices (*make)(const Problem&, const Target&);
  int input_alignment_bytes = 0;  // Of its pixels; 0 takes any view.
};

Family FamilyOf(const Problem& problem, const Target& target) {
  const int64_t terms = int64_t{problem.group_in_channels()} * problem.geometry().taps;
  const bool narrow = problem.group_out_channels() <= 4;
  if (target.conv_path != ConvPath::kSimt) {
    if (DepthwiseRefusal(problem) == nullptr) return {MakeDepthwise, 4 * problem.element_bytes()};
    if (StemRefusal(problem, target) == nullptr) return {MakeStem};
    const bool too_small =
        narrow ? terms <= 2 * kFewTerms : !problem.is_half() && terms < kFewTerms;
    if (!too_small && WgmmaRefusal(problem, target) == nullptr) return {MakeWgmma, 16};
    if (!too_small && MmaRefusal(problem) == nullptr) return {MakeMma, 16};
  }
  return {narrow ? MakeDirect : MakeSimt};
}

View Padded(const View& view) { return View::ChannelsLast(view.type(), 16 / SizeOf(view.dtype)); }

// The choice of family looks at the output, so outputs are settled first.
absl::Status Stage(Program& program, const Target& target) {
  RETURN_IF_ERROR(StageOperands(program, [](const Step& step, bool is_output, int index) {
    std::optional<View> staged;
    if (std::holds_alternative<Conv>(step.op()) && (is_output || index == Conv::kResidual)) {
      const View& view = (is_output ? step.output(index) : step.input(index)).view;
      if (!HasPixelRows(view)) staged = Padded(view);
    }
    return staged;
  }));
  return StageOperands(program, [&](const Step& step, bool is_output, int index) {
    std::optional<View> staged;
    if (std::holds_alternative<Conv>(step.op()) && !is_output && index == Conv::kX) {
      const int bytes = FamilyOf(Problem(step), target).input_alignment_bytes;
      if (bytes > 0 && !PixelsAlign(step.input().view, bytes)) staged = Padded(step.input().view);
    }
    return staged;
  });
}

// The Copy step that makes `operand` from floats for its one reader, if that is how it is made.
std::optional<int> SoleCopyInto(const Program& program, const Operand& operand) {
  if (program.buffers[operand.buffer].role != Buffer::Role::kTemporary) return std::nullopt;
  std::optional<int> copy;
  int64_t readers = 0;
  for (int index = 0; index < std::ssize(program.steps); ++index) {
    const Step& step = program.steps[index];
    readers += std::ranges::count(step.inputs(), operand.buffer, &Operand::buffer);
    if (std::holds_alternative<Copy>(step.op()) && step.output() == operand &&
        IsFloat(step.input().view.dtype) && step.input().view.BytesNeeded() <= INT32_MAX) {
      copy = index;
    }
  }
  return readers == 1 ? copy : std::nullopt;
}

}  // namespace
}  // namespace conv

absl::StatusOr<std::vector<Task>> CompileConvs(Program& program, const Target& target) {
  RETURN_IF_ERROR(conv::Stage(program, target));
  std::vector<Task> tasks;
  std::vector<bool> written_in_reverse(program.buffers.size());
  for (int index = 0; index < std::ssize(program.steps); ++index) {
    if (!std::holds_alternative<Conv>(program.steps[index].op())) continue;
    conv::Problem problem(program.steps[index]);
    const conv::Family family = conv::FamilyOf(problem, target);
    Task& task = tasks.emplace_back(Task{.provider = "cuda"});
    if (family.make == conv::MakeStem) {
      if (const std::optional<int> copy = conv::SoleCopyInto(program, problem.input)) {
        problem.input = program.steps[*copy].input();
        task.steps.push_back(*copy);
      }
    }
    problem.reverse = family.make == conv::MakeWgmma && !written_in_reverse[problem.input.buffer];
    written_in_reverse[problem.output.buffer] = problem.reverse;

    conv::Choices choices = family.make(problem, target);
    task.steps.push_back(index);
    task.reads = {problem.input};
    if (problem.residual) task.reads.push_back(*problem.residual);
    task.writes = {problem.output};
    task.packings = {std::move(choices.packing)};
    task.kernels = std::move(choices.kernels);
  }
  return tasks;
}

}  // namespace convlane::cuda
