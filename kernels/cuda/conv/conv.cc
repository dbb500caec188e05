#include "kernels/cuda/conv/conv.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include <variant>

#include "absl/status/status_macros.h"
#include "kernels/backend/staging.h"
#include "kernels/cuda/conv/families.h"
#include "kernels/cuda/conv/normalization.h"
#include "kernels/ops/arithmetic.h"

namespace convlane::cuda {
namespace conv {
namespace {

struct Family {
  Choices (*make)(const Problem&, const Target&);
  int input_alignment_bytes = 0;  // Of its pixels; 0 takes any view.
};

// Packed for tensor cores, few channels and very many taps would take gigabytes, nearly all zeros.
bool PacksMostlyZeros(const Problem& problem) {
  constexpr double kManyWeights = 1 << 24;
  const Sections sections = JoinedSections(problem);
  const double packed =
      1.0 * sections.count * sections.packed_rows * RoundUp(sections.in_channels, 16);
  return packed * problem.geometry().taps > kManyWeights &&
         packed > 8.0 * problem.out_channels() * problem.group_in_channels();
}

// A picture's few channels fill little of a tensor core, and in FP32 it multiplies three times.
bool SuitsPatch(const Problem& problem, const Target& target) {
  const bool few = problem.group_out_channels() <= 4
                       ? problem.group_in_channels() < 8
                       : problem.group_in_channels() <= 4 && (problem.dtype() == DType::kFloat32 ||
                                                              problem.group_out_channels() <= 16);
  return few && problem.geometry().taps > 1 && PatchRefusal(problem, target) == nullptr;
}

Family FamilyOf(const Problem& problem, const Target& target) {
  const bool narrow = problem.group_out_channels() <= 4;
  if (target.conv_path != ConvPath::kSimt) {
    if (DepthwiseRefusal(problem) == nullptr) return {MakeDepthwise, 4 * problem.element_bytes()};
    if (PacksMostlyZeros(problem)) return {narrow ? MakeDirect : MakeSimt};
    if (StemRefusal(problem, target) == nullptr) return {MakeStem};
    if (SuitsPatch(problem, target)) return {MakePatch};
    // Tensor cores would multiply mostly padding, and splitting would dominate a short sum's error.
    const int64_t terms = int64_t{problem.group_in_channels()} * problem.geometry().taps;
    const bool too_small =
        narrow ? problem.group_in_channels() < (problem.dtype() == DType::kFloat16 ? 8 : 16)
               : problem.dtype() == DType::kFloat32 && terms < 16;
    // The copy engine spends a row on each tap of each pixel; mma.sync packs eight taps into one.
    const bool packs_taps =
        problem.dtype() == DType::kFloat16 && problem.in_channels() <= 8 && terms > 80;
    // A pointwise layer reads its input once, so an aligned copy would take as long as it does.
    const bool spares_copy = problem.IsPointwise() && target.capability >= 80 &&
                             !PixelsAlign(problem.input.view, 16) &&
                             PixelsAlign(problem.input.view, 8);
    if (!too_small && (packs_taps || spares_copy) && MmaRefusal(problem, target) == nullptr) {
      return {MakeMma, spares_copy ? 8 : 16};
    }
    if (!too_small && WgmmaRefusal(problem, target) == nullptr) return {MakeWgmma, 16};
    if (!too_small && MmaRefusal(problem, target) == nullptr) return {MakeMma, 16};
  }
  return {narrow ? MakeDirect : MakeSimt};
}

bool IsConv(const Step& step) { return std::holds_alternative<Conv>(step.op()); }

View Padded(const View& view) { return View::ChannelsLast(view.type(), 16 / SizeOf(view.dtype)); }

// Gathers steps into tasks.
class Grouper {
 public:
  Grouper(const Program& program, std::vector<bool> taken, const Target& target)
      : program_(program),
        target_(target),
        taken_(std::move(taken)),
        readers_(program.buffers.size()),
        writers_(program.buffers.size()),
        shortcuts_(program.steps.size()),
        normalizations_(program.steps.size()),
        written_in_reverse_(program.buffers.size()) {
    for (int step = 0; step < std::ssize(program.steps); ++step) {
      for (const Operand& input : program.steps[step].inputs())
        readers_[input.buffer].push_back(step);
      for (const Operand& output : program.steps[step].outputs())
        writers_[output.buffer].push_back(step);
    }
  }

  std::vector<Task> Run() {
    // These come before the steps that take them in, so all are found first.
    for (int step = 0; step < std::ssize(taken_); ++step) {
      TakeNormalization(step);
      if (IsFreeConv(step)) shortcuts_[step] = TakeShortcut(ProblemAt(step));
    }
    std::vector<Task> tasks;
    for (int step = 0; step < std::ssize(taken_); ++step) {
      if (IsFreeConv(step)) tasks.push_back(TaskFrom(step));
    }
    return tasks;
  }

 private:
  bool IsFreeConv(int step) const { return !taken_[step] && IsConv(program_.steps[step]); }
  bool OnWgmma(const Problem& problem) const {
    return FamilyOf(problem, target_).make == MakeWgmma;
  }

  Problem ProblemAt(int step) const {
    Problem problem(program_.steps[step]);
    if (const std::optional<int> source = normalizations_[step]) {
      return AfterNormalization(problem, program_.steps[*source], program_).value();
    }
    if (const std::optional<int> shortcut = shortcuts_[step]) {
      problem.shortcut = std::make_shared<Problem>(program_.steps[*shortcut]);
      problem.residual.reset();
      problem.op.residual = Conv::Residual::kNone;
    }
    return problem;
  }

  // Whether just one operand of one step reads any of `written`.
  bool IsReadOnce(const Operand& written) const {
    if (program_.buffers[written.buffer].role != Buffer::Role::kTemporary) return false;
    int64_t reads = 0;
    for (const int step : readers_[written.buffer]) {
      reads += std::ranges::count_if(program_.steps[step].inputs(), [&](const Operand& input) {
        return MayOverlap(input, written);
      });
    }
    return reads == 1;
  }

  // The free step that writes exactly `operand`, for its one reader.
  std::optional<int> SoleSource(const Operand& operand) const {
    for (const int step : writers_[operand.buffer]) {
      if (!taken_[step] && program_.steps[step].output() == operand && IsReadOnce(operand))
        return step;
    }
    return std::nullopt;
  }

  // A normalisation is never stored if all its readers can make up for it.
  void TakeNormalization(int step) {
    const Step& source = program_.steps[step];
    const int buffer = source.output().buffer;
    if (taken_[step] || program_.buffers[buffer].role != Buffer::Role::kTemporary ||
        writers_[buffer].size() != 1 || readers_[buffer].empty()) {
      return;
    }
    const auto makes_up_for_it = [&](int reader) {
      if (!IsFreeConv(reader)) return false;
      const std::optional<Problem> problem =
          AfterNormalization(Problem(program_.steps[reader]), source, program_);
      return problem && NormalizationRefusal(*problem) == nullptr && OnWgmma(*problem);
    };
    if (!std::ranges::all_of(readers_[buffer], makes_up_for_it)) return;
    taken_[step] = true;
    for (const int reader : readers_[buffer]) normalizations_[reader] = step;
  }

  std::optional<int> TakeShortcut(const Problem& problem) {
    if (!problem.residual || !OnWgmma(problem)) return std::nullopt;
    const std::optional<int> source = SoleSource(*problem.residual);
    if (!source || !IsConv(program_.steps[*source])) return std::nullopt;
    const Problem shortcut = ProblemAt(*source);
    if (!OnWgmma(shortcut) || ShortcutRefusal(problem, shortcut) != nullptr) return std::nullopt;
    taken_[*source] = true;
    return source;
  }

  std::optional<int> TakeTail(const Problem& first) {
    for (const int step : readers_[first.output.buffer]) {
      if (!IsFreeConv(step)) continue;
      const Problem tail = ProblemAt(step);
      if (TailRefusal(first, tail, target_) != nullptr || !OnWgmma(tail)) continue;
      taken_[step] = true;
      return step;
    }
    return std::nullopt;
  }

  // The copy that makes a stem's input, if the stem can read that copy's source instead.
  std::optional<int> CopyInto(const Problem& stem) const {
    const std::optional<int> source = SoleSource(stem.input);
    if (!source || !std::holds_alternative<Copy>(program_.steps[*source].op())) return std::nullopt;
    const View& view = program_.steps[*source].input().view;
    return IsFloat(view.dtype) && view.BytesNeeded() <= INT32_MAX ? source : std::nullopt;
  }

  void Note(const Problem& problem, Task& task) {
    task.writes.push_back(problem.output);
    written_in_reverse_[problem.output.buffer] = problem.reverse;
  }

  Task TaskFrom(int step) {
    taken_[step] = true;
    Problem problem = ProblemAt(step);
    const Family family = FamilyOf(problem, target_);
    Task task{.provider = "cuda", .steps = {step}};
    if (const auto copy = family.make == MakeStem ? CopyInto(problem) : std::nullopt) {
      problem.input = program_.steps[*copy].input();
      task.steps = {*copy, step};
    }
    if (const std::optional<int> source = normalizations_[step]) task.steps = {*source, step};
    problem.reverse = family.make == MakeWgmma && !written_in_reverse_[problem.input.buffer];
    task.reads = {problem.input};
    if (problem.residual) task.reads.push_back(*problem.residual);
    if (const std::optional<int> shortcut = shortcuts_[step]) {
      task.steps.push_back(*shortcut);
      task.reads.push_back(problem.shortcut->input);
    }
    Note(problem, task);

    Choices choices;
    if (const auto next = family.make == MakeWgmma ? TakeTail(problem) : std::nullopt) {
      Problem tail = ProblemAt(*next);
      tail.reverse = !problem.reverse;
      choices = MakeWgmmaPair(problem, tail, !IsReadOnce(problem.output), target_);
      task.steps.push_back(*next);
      tail.reverse = problem.reverse;  // Where the order matters, the two run fused.
      Note(tail, task);
    } else {
      choices = family.make(problem, target_);
    }
    task.packings = std::move(choices.packings);
    task.kernels = std::move(choices.kernels);
    return task;
  }

  const Program& program_;
  const Target& target_;
  std::vector<bool> taken_;
  std::vector<std::vector<int>> readers_;  // Steps, by buffer.
  std::vector<std::vector<int>> writers_;
  std::vector<std::optional<int>> shortcuts_;       // By the step that takes each in.
  std::vector<std::optional<int>> normalizations_;  // Likewise.
  std::vector<bool> written_in_reverse_;
};

}  // namespace
}  // namespace conv

// The choice of family looks at the output, so outputs are settled first.
absl::Status StageConvs(Program& program, const Target& target) {
  RETURN_IF_ERROR(StageOperands(program, [](const Step& step, bool is_output, int index) {
    std::optional<View> staged;
    if (conv::IsConv(step) && (is_output || index == Conv::kResidual)) {
      const View& view = (is_output ? step.output(index) : step.input(index)).view;
      if (!conv::HasPixelRows(view)) staged = conv::Padded(view);
    }
    return staged;
  }));
  return StageOperands(program, [&](const Step& step, bool is_output, int index) {
    std::optional<View> staged;
    if (conv::IsConv(step) && !is_output && index == Conv::kX) {
      const View& view = step.input().view;
      const int bytes = conv::FamilyOf(conv::Problem(step), target).input_alignment_bytes;
      if (bytes > 0 && !conv::PixelsAlign(view, bytes)) staged = conv::Padded(view);
    }
    return staged;
  });
}

std::vector<Task> CompileConvs(const Program& program, std::vector<bool> taken,
                               const Target& target) {
  return conv::Grouper(program, std::move(taken), target).Run();
}

}  // namespace convlane::cuda
