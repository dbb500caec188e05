// `convlane-bench extremes` holds these formulas to measured times.
#include "server/device/estimate.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/host/parallel.h"

namespace convlane::device {
namespace {

// Counts are doubles, which cannot overflow.
double Elements(const Operand& operand) { return static_cast<double>(operand.view.elements()); }

double Size(const Operand& operand, int axis) {
  return static_cast<double>(operand.view.shape[axis < 0 ? operand.view.rank() + axis : axis]);
}

double Padded(double count, double multiple) { return std::ceil(count / multiple) * multiple; }

double Taps(const Windows& windows) {
  double taps = 1;
  for (const Window& window : windows) taps *= window.taps();
  return taps;
}

double ElementsMoved(const Step& step) {
  double elements = 0;
  for (const Operand& input : step.inputs()) elements += Elements(input);
  for (const Operand& output : step.outputs()) elements += Elements(output);
  return elements;
}

double Operations(const Step& step) {
  std::vector<TensorType> types;
  for (const Operand& input : step.inputs()) types.push_back(input.view.type());
  return static_cast<double>(OperationCount(step.op(), types));
}

// The values of a step's first input, as lines that are each reduced or ranked together.
struct Lines {
  Lines(const Step& step, const Dims& axes) {
    for (const int64_t axis : axes) length *= Size(step.input(), static_cast<int>(axis));
    count = Elements(step.input()) / length;
  }

  double length = 1;
  double count = 1;
};

struct ConvSizes {
  ConvSizes(const Conv& conv, const Step& step)
      : groups(static_cast<double>(conv.groups)),
        in_channels(Size(step.input(), 1) / groups),
        out_channels(Size(step.output(), 1) / groups),
        pixels(Elements(step.output()) / Size(step.output(), 1)),
        taps(Taps(conv.windows)) {}

  double groups;
  double in_channels;  // Of a group.
  double out_channels;
  double pixels;
  double taps;
};

// A GPU is slow in two ways: there is much to do, or there is a long chain that one thread or block
// must follow while the rest idle. The rates are what the slowest GPU that we serve, a T4, should
// sustain without tensor cores.
namespace gpu {

constexpr double kOperationsPerSecond = 2e12;
constexpr double kElementsPerSecond = 20e9;
constexpr double kRoundSeconds = 1e-6;
constexpr double kLaunchRounds = 20;

struct Cost {
  double operations = 0;  // With those that tiles spend on padding.
  double rounds = 0;      // Of loads, each of which waits for the one before it.
};

Cost CostOf(const Conv& conv, const Step& step) {
  const ConvSizes sizes(conv, step);
  const bool narrow = sizes.out_channels <= 4;
  // A narrow group's threads share no loads, and each goes through its channels one by one.
  const double channels = narrow ? 8 * sizes.out_channels * sizes.in_channels
                                 : Padded(sizes.out_channels, 16) * Padded(sizes.in_channels, 4);
  return {2 * Padded(sizes.pixels, 32) * sizes.groups * channels * sizes.taps,
          sizes.taps * std::ceil(sizes.in_channels / (narrow ? 2 : 16))};
}

Cost CostOf(const Filter&, const Step& step) {
  const Operand& x = step.input();
  const double tiled = Size(x, 0) * Size(x, 1) * Padded(Size(x, 2), 16) * Padded(Size(x, 3), 32);
  const double taps = Size(step.input(1), 1) * Size(step.input(1), 2);
  return {tiled * (2 * taps + 64), taps / 16};
}

Cost CostOf(const Pool& pool, const Step& step) {
  const double taps = Taps(pool.windows);
  return {16 * Elements(step.output()) * taps, taps / 2};
}

Cost CostOf(const MatMul&, const Step& step) {
  const double rows = Size(step.output(), -2);
  const double columns = Size(step.output(), -1);
  const double depth = Size(step.input(), -1);
  const double matrices = Elements(step.output()) / rows / columns;
  return {2 * matrices * Padded(rows, 64) * Padded(columns, 64) * Padded(depth, 64), depth / 16};
}

Cost CostOf(const Attention&, const Step& step) {
  const double queries = Size(step.output(), -2);
  const double heads = Elements(step.output()) / queries / Size(step.output(), -1);
  const double keys = Padded(Size(step.input(Attention::kKeys), -2), 64);
  const double size = Padded(std::max(Size(step.input(), -1), Size(step.output(), -1)), 32);
  return {4 * heads * Padded(queries, 64) * keys * size, keys};
}

// A block goes through a sequence's places in turn, and 32 blocks run at once.
Cost CostOf(const Recurrent&, const Step& step) {
  const Operand& x = step.input();
  const double place_rounds = 2 + Size(step.output(), 3) / 16 * std::ceil(Size(x, 3) / 1024);
  return {0, std::ceil(Size(x, 0) * Size(x, 2) / 32) * Size(x, 1) * place_rounds};
}

// A block takes 2,048 values a round, from as many as 32 lines.
Cost TeamCost(const Lines& lines, double passes) {
  return {0, passes * lines.length * std::min(lines.count, 32.0) / 2048};
}

Cost CostOf(const Reduce& reduce, const Step& step) { return TeamCost({step, reduce.axes}, 2); }
Cost CostOf(const Softmax& softmax, const Step& step) {
  return TeamCost({step, {softmax.axis}}, 4);
}
// Long lines are spread over many blocks.
Cost CostOf(const Normalize& op, const Step& step) { return TeamCost({step, op.axes}, 0.25); }

Cost CostOf(const TopK& top, const Step& step) {
  const Lines lines(step, {top.axis});
  // Blocks pass over stretches of a line and sort the best. Merging bisects 32 lists for every key.
  const double keys = lines.count * Padded(lines.length, 32);
  return {keys * (2000 + 500 * std::log2(static_cast<double>(top.k))),
          std::min(lines.length, 32'768.0) / 64};
}

Cost CostOf(const DecodeBoxes& op, const Step&) { return {0, op.detect.score_count() / 16.0}; }

Cost CostOf(const SelectBoxes& op, const Step& step) {
  const double rounds =
      Size(step.input(1), 1) / 64 + op.max_candidates * (16.0 + op.max_detections) / 2048;
  return {0, rounds * std::ceil(Size(step.input(), 0) / 32)};
}

Cost CostOf(const auto&, const Step& step) { return {Operations(step)}; }

double Seconds(const Step& step) {
  const Cost cost = std::visit([&](const auto& op) { return CostOf(op, step); }, step.op());
  return cost.operations / kOperationsPerSecond + ElementsMoved(step) / kElementsPerSecond +
         (cost.rounds + kLaunchRounds) * kRoundSeconds;
}

}  // namespace gpu

// On the host, a step's time on one core is shared by as many threads as it has parts.
namespace cpu {

constexpr double kStepSeconds = 500e-6;
constexpr double kElementNanos = 4;  // To read or write one, in any layout and type.
constexpr double kProductNanos = 0.1;
constexpr double kCallSeconds = 10e-6;        // Of oneDNN.
constexpr double kPlannedTapSeconds = 15e-6;  // oneDNN generates code for each.

struct Cost {
  double nanos = 0;
  double parts = 1;
  double serial_seconds = 0;
};

// Of an image, through the batch and all spatial axes but the last.
double Rows(const Operand& image) { return Elements(image) / Size(image, 1) / Size(image, -1); }

Cost CostOf(const Conv& conv, const Step& step) {
  const ConvSizes sizes(conv, step);
  const bool depthwise = sizes.in_channels * sizes.out_channels == 1;
  const double loops = depthwise ? std::ceil(sizes.groups / 8) : sizes.groups;
  const double tap_nanos =
      2 + sizes.in_channels * std::max(Padded(sizes.out_channels, 16), 32.0) * kProductNanos;
  // A row costs as much as two more pixels, and a call.
  const double rows = Rows(step.output());
  Cost cost{loops * ((sizes.pixels + 2 * rows) * (sizes.taps * tap_nanos + 8) + rows * 100),
            Rows(step.output()) * std::ceil(Size(step.output(), 1) / 64)};
  cost.nanos += 2 * kElementNanos * Elements(step.output());  // It may be copied into its layout.
  cost.serial_seconds = sizes.taps * kPlannedTapSeconds;
  if (conv.windows.size() == 4) {
    // It is summed from 3-D ones, one after another, however small they are.
    const double slabs = Size(step.output(), 0) * conv.windows[0].out();
    cost.parts /= slabs;
    cost.serial_seconds += slabs * conv.windows[0].taps() * kCallSeconds;
  }
  return cost;
}

Cost CostOf(const Filter&, const Step& step) {
  const Operand& x = step.input();
  const double rows = Size(step.input(1), 1);
  const double columns = Size(step.input(1), 2);
  const double depth = x.view.strides[1] == 1 ? std::min(Size(x, 1), 8.0) : 1;
  const double planes = Size(x, 0) * std::ceil(Size(x, 1) / depth);
  const double values = Padded(Size(x, 3) * depth, 72);
  // Each line, the border's too, is converted into a buffer and extended pixel by pixel.
  const double loading = (Size(x, 2) + rows) * (400 + 2 * values + columns * depth * 30);
  const double products = (Size(x, 2) * values + 256) * rows * columns * 2 * kProductNanos;
  return {planes * (loading + products), planes * Size(x, 2) / rows};
}

// Each output row blends two whole input rows, for each plane.
Cost CostOf(const Interpolate&, const Step& step) {
  const Operand& y = step.output();
  const double planes = y.view.strides[1] == 1 ? 1 : Size(y, 1);
  const double row_nanos = planes * 200 + Size(y, 1) * (2 * Size(step.input(), 3) + 8 * Size(y, 3));
  return {Rows(y) * row_nanos, Rows(y) * planes};
}

// Each output row combines whole input rows, and then that line's pixels.
Cost CostOf(const Pool& pool, const Step& step) {
  const Window& across = pool.windows.back();
  const double input_rows = Taps(pool.windows) / across.taps();
  const double pixels = input_rows * across.in() + 1.0 * across.taps() * across.out() + across.in();
  const double loops = input_rows + across.taps() + 4 * static_cast<double>(pool.windows.size());
  return {Rows(step.output()) * (pixels * (4 + Size(step.input(), 1) / 2) + loops * 30),
          Rows(step.output())};
}

Cost CostOf(const MatMul&, const Step& step) {
  const double columns = Size(step.output(), -1);
  const double rows = Elements(step.output()) / columns;
  return {rows * Padded(columns, 16) * Size(step.input(), -1) * kProductNanos +
              rows / Size(step.output(), -2) * 200,
          Elements(step.output()) / 1024};
}

Cost CostOf(const Attention&, const Step& step) {
  const double queries = Elements(step.output()) / Size(step.output(), -1);
  const double sizes = Size(step.input(), -1) + Size(step.output(), -1);
  return {queries * Size(step.input(Attention::kKeys), -2) * (sizes * kProductNanos + 2), queries};
}

Cost CostOf(const Recurrent&, const Step& step) {
  return {Operations(step) * 2 * kProductNanos + Elements(step.input()) * 50,
          Size(step.input(), 0) * Size(step.input(), 2)};
}

Cost LineCost(const Lines& lines, double nanos_each) {
  return {lines.count * (lines.length * nanos_each + 300), lines.count / 16};
}

Cost CostOf(const Reduce& reduce, const Step& step) { return LineCost({step, reduce.axes}, 8); }
Cost CostOf(const Softmax& op, const Step& step) { return LineCost({step, {op.axis}}, 16); }
Cost CostOf(const Normalize& op, const Step& step) { return LineCost({step, op.axes}, 8); }

Cost CostOf(const TopK& top, const Step& step) {
  return LineCost({step, {top.axis}}, 20 * std::log2(2 * static_cast<double>(top.k)));
}

Cost CostOf(const DecodeBoxes&, const Step& step) { return {Elements(step.input(1)) * 4}; }

Cost CostOf(const SelectBoxes& op, const Step& step) {
  const double each = Size(step.input(1), 1) * 500 + 10.0 * op.max_candidates * op.max_detections;
  return {Size(step.input(), 0) * each};
}

Cost CostOf(const Elementwise& op, const Step& step) {
  using enum Function;
  const bool slow =
      std::ranges::count(std::array{kDiv, kPow, kMod, kFmod, kSin, kCos}, op.function) > 0;
  return {Elements(step.output()) * (slow ? 100 : 4), Elements(step.output()) / 4096};
}

Cost CostOf(const Copy&, const Step& step) { return {0, Elements(step.output()) / 4096}; }

Cost CostOf(const auto&, const Step& step) {
  return {Elements(step.output()) * 24 + Operations(step), Elements(step.output()) / 4096};
}

double Seconds(const Step& step) {
  const Cost cost = std::visit([&](const auto& op) { return CostOf(op, step); }, step.op());
  const double threads = std::clamp<double>(cost.parts, 1, host::TeamSize());
  return kStepSeconds + cost.serial_seconds +
         (cost.nanos + ElementsMoved(step) * kElementNanos) / 1e9 / threads;
}

}  // namespace cpu
}  // namespace

double EstimateSeconds(const Program& program, bool on_host) {
  double seconds = 0;
  for (const Step& step : program.steps) {
    seconds += on_host ? cpu::Seconds(step) : gpu::Seconds(step);
  }
  return seconds;
}

absl::Status CheckWork(const Program& program, const Backend& backend, double max_seconds) {
  const double seconds = EstimateSeconds(program, backend.device().is_host());
  if (seconds <= max_seconds) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat("the work may take ", seconds, " s on ",
                                                   backend.name(), "; --max-work is ", max_seconds,
                                                   " s"));
}

}  // namespace convlane::device
