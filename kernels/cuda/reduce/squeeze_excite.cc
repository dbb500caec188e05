#include "kernels/cuda/reduce/squeeze_excite.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <variant>

#include "absl/strings/str_cat.h"
#include "kernels/cuda/common/tasks.h"
#include "kernels/cuda/common/views.h"

namespace convlane::cuda {
namespace {

using Params = SqueezeExciteParams;

enum Role : uint8_t { kMean, kHidden, kGate, kScale };

// Each image reads all the weights again. Past this many in all, matrix products do better.
constexpr int64_t kMostWeightsRead = 1 << 22;
// Every block adds up all its image's parts.
constexpr int kMostParts = 128;
constexpr int kMostImages = 65'535;  // A grid's third axis.

bool SameElements(const Operand& a, const Operand& b) {
  if (a.buffer != b.buffer || a.view.shape != b.view.shape) return false;
  const std::vector<View> views = Coalesce({a.view, b.view});
  return views[0] == views[1];
}

// The one step that reads the buffer that `writer` writes.
std::optional<int> SoleReader(const Program& program, int writer) {
  const int buffer = program.steps[writer].output().buffer;
  if (program.buffers[buffer].role != Buffer::Role::kTemporary) return std::nullopt;
  std::optional<int> reader;
  for (int step = writer + 1; step < std::ssize(program.steps); ++step) {
    for (const Operand& input : program.steps[step].inputs()) {
      if (input.buffer != buffer) continue;
      if (reader) return std::nullopt;
      reader = step;
    }
  }
  return reader;
}

// Whether `step` is a fully connected layer on the result of `before`.
bool IsLayerOn(const Step& step, const Step& before) {
  const auto* conv = std::get_if<Conv>(&step.op());
  return conv && conv->groups == 1 && conv->residual == Conv::Residual::kNone &&
         SameElements(step.input(), before.output()) &&
         std::ranges::all_of(conv->windows, [](const Window& window) {
           return window.taps() == 1 && window.out() == 1 && window.pad_before() == 0;
         });
}

bool Scales(const Step& step, const Operand& x, Operand gate) {
  const auto* op = std::get_if<Elementwise>(&step.op());
  if (!op || op->function != Function::kMul || op->activation != Activation{}) return false;
  if (gate.view.shape[1] != x.view.shape[1]) return false;
  gate.view = gate.view.BroadcastTo(x.view.shape);
  const int first = SameElements(step.input(0), x) ? 0 : 1;
  return SameElements(step.input(first), x) && SameElements(step.input(1 - first), gate);
}

// Of an image whose pixels are evenly spaced packs.
std::optional<ImageStrides> PixelStrides(const View& image) {
  const std::optional<View> flat =
      image.Reshaped({image.shape[0], image.shape[1], 1, image.shape[2] * image.shape[3]});
  if (!flat || !HasPacks(image, 1, kFloatLanes)) return std::nullopt;
  return StridesOf(*flat);
}

Packing PackWeights(const Step& hidden, const Step& gate, const Params& layout) {
  const int units = static_cast<int>(hidden.output().view.shape[1]);
  return {.format = absl::StrCat("cuda squeeze-excite ", layout.channels, "x", units),
          .constants = {hidden.input(Conv::kWeights).buffer, hidden.input(Conv::kBias).buffer,
                        gate.input(Conv::kWeights).buffer, gate.input(Conv::kBias).buffer},
          .bytes = layout.GateBias(layout.padded_channels) * SizeOf(DType::kFloat32),
          .pack = [=](std::span<const Tensor> constants, std::span<std::byte> packed) {
            std::ranges::fill(packed, std::byte{0});
            auto* to = reinterpret_cast<float*>(packed.data());
            const auto from = [&](int index) { return constants[index].values<float>().data(); };
            const float* hidden_weights = from(0);
            const float* gate_weights = from(2);
            for (int unit = 0; unit < units; ++unit) {
              for (int channel = 0; channel < layout.channels; ++channel) {
                to[layout.HiddenWeight(unit, channel)] =
                    hidden_weights[unit * layout.channels + channel];
                to[layout.GateWeight(channel, unit)] = gate_weights[channel * units + unit];
              }
            }
            std::copy_n(from(1), units, to + layout.HiddenBias(0));
            std::copy_n(from(3), layout.channels, to + layout.GateBias(0));
            return absl::OkStatus();
          }};
}

}  // namespace

std::vector<int> MatchSqueezeExcite(const Program& program, int first,
                                    const std::vector<bool>& /*taken*/) {
  const Step& mean = program.steps[first];
  const auto* reduce = std::get_if<Reduce>(&mean.op());
  if (!reduce || reduce->reduction != Reduction::kMean || reduce->axes != Dims{2, 3}) return {};
  std::vector<int> steps = {first};
  while (steps.size() <= kScale) {
    const std::optional<int> reader = SoleReader(program, steps.back());
    if (!reader) return {};
    steps.push_back(*reader);
  }
  const View& x = mean.input().view;
  const Step& hidden = program.steps[steps[kHidden]];
  const Step& gate = program.steps[steps[kGate]];
  const Step& scale = program.steps[steps[kScale]];
  if (x.rank() != 4 || !IsLayerOn(hidden, mean) || !IsLayerOn(gate, hidden) ||
      !Scales(scale, mean.input(), gate.output())) {
    return {};
  }
  const int64_t units = hidden.output().view.shape[1];
  const bool fits = x.dtype == scale.output().view.dtype && units <= Params::kThreads &&
                    x.shape[0] <= kMostImages &&
                    x.shape[0] * x.shape[1] * units <= kMostWeightsRead && PixelStrides(x) &&
                    PixelStrides(scale.output().view);
  return fits ? steps : std::vector<int>();
}

void OfferSqueezeExcite(TaskBuilder& task) {
  const Operand& x = task.step(kMean).input();
  const Operand& y = task.step(kScale).output();
  const int images = static_cast<int>(x.view.shape[0]);
  const int channels = static_cast<int>(x.view.shape[1]);
  const auto units = static_cast<unsigned>(task.step(kHidden).output().view.shape[1]);
  const int chunks = CeilDiv(channels, Params::kChunk);
  Params params{.x_strides = PixelStrides(x.view).value(),
                .y_strides = PixelStrides(y.view).value(),
                .channels = channels,
                .padded_channels = chunks * Params::kChunk,
                .hidden = static_cast<int>(RoundUp(units, 32)),
                .quad_bits = static_cast<int>(std::bit_width(CeilDiv(units, 4) - 1)),
                .pixels = static_cast<int>(x.view.shape[2] * x.view.shape[3]),
                .hidden_activation = std::get<Conv>(task.step(kHidden).op()).activation,
                .gate_activation = std::get<Conv>(task.step(kGate).op()).activation};
  params.pixel_share = 1 / static_cast<float>(params.pixels);
  params.weight_count = int64_t{params.hidden} * params.padded_channels;
  task.AddPacking(PackWeights(task.step(kHidden), task.step(kGate), params));

  // A round of loads for each block, or as many as make the blocks resident at once.
  const int most =
      std::min(CeilDiv(params.pixels, Params::kPixelsPerRound), CeilDiv(kMostParts, chunks));
  const int resident = std::clamp(2 * task.target().multiprocessors / (images * chunks), 1, most);
  const Operand parts =
      task.AddWorkspace(DType::kFloat32, int64_t{images} * most * chunks * 4 << params.quad_bits);
  const auto bind = [x, y, parts](Params& bound, const Bindings& bindings) {
    BindXY(x, y)(bound, bindings);
    bound.constants = reinterpret_cast<const float*>(bindings.packed[0]);
    bound.parts = bindings.Address<float>(parts);
  };
  const auto offer = [&](int spans) {
    params.span = CeilDiv(params.pixels, spans);
    const Grid grid{.blocks = dim3(chunks, CeilDiv(params.pixels, params.span), images),
                    .threads = dim3(Params::kThreads)};
    task.Offer(Then(task.Launching(absl::StrCat("squeeze split ", grid.blocks.y),
                                   SqueezeKernel(x.view.dtype), grid, params, bind),
                    task.Launching("excite", ExciteKernel(x.view.dtype), grid, params, bind)));
  };
  offer(resident);
  if (most > resident) offer(most);
}

}  // namespace convlane::cuda
