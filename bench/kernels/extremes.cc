#include "bench/kernels/extremes.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <span>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "bench/kernels/trial.h"
#include "bench/kernels/workloads.h"
#include "kernels/backend/thread_pool.h"
#include "server/device/estimate.h"
#include "server/engine/backends.h"
#include "tests/tester/names.h"

namespace convlane::bench {
namespace {

using test::Case;

constexpr int kCasesAtOnce = 64;  // Their tensors are all in host memory.

// Each draw gives nothing if its sizes do not fit together, or make too large a tensor.
class Draws {
 public:
  Draws(uint64_t seed, int64_t most_elements) : random_(seed), most_(most_elements) {}

  std::optional<Case> Convolution() {
    const int axes = static_cast<int>(random_.Pick({1, 2, 2, 2, 3, 4}));
    // Groups, a group's outputs and inputs, and taps.
    const Dims weights = Lopsided(3 + axes, UpTo(most_));
    Dims shape = Lopsided(1 + axes, UpTo(most_ / weights[0] / weights[2]));
    shape.insert(shape.begin() + 1, weights[0] * weights[2]);
    const int64_t channels = weights[0] * weights[1];
    const auto geometry = Sweep(shape, Dims(weights.begin() + 3, weights.end()), channels);
    if (!geometry) return std::nullopt;
    return Input(test::kFloats, shape)
        .Conv({.channels = channels,
               .taps = geometry->taps,
               .strides = geometry->strides,
               .dilations = geometry->dilations,
               .pads = geometry->pads,
               .groups = weights[0]});
  }

  std::optional<Case> Pooling() {
    const int axes = static_cast<int>(random_.Pick({1, 2, 2, 2, 3, 4}));
    Dims shape = Lopsided(2 + axes);
    const auto geometry = Sweep(shape, Lopsided(axes, UpTo(most_)), shape[1]);
    if (!geometry) return std::nullopt;
    if (random_.OneIn(2)) {
      // A window that misses the input gives minus infinity in floats, which a sampled check
      // refuses.
      bool may_miss = false;
      for (int i = 0; i < axes; ++i)
        may_miss |= geometry->dilations[i] > 1 || geometry->pads[i] >= geometry->taps[i];
      return Input(std::span(test::kPixelTypes).subspan(may_miss ? 2 : 0), shape)
          .Pool(Pool::Kind::kMax, *geometry);
    }
    return Input(test::kFloats, shape).Pool(Pool::Kind::kAverage, *geometry);
  }

  std::optional<Case> Filtering() {
    const Dims shape = Lopsided(4);
    const auto side = [&] {
      return random_.Pick({1, 3, UpTo(Filter::kMaxTaps), Filter::kMaxTaps});
    };
    const Dims taps = {random_.Pick({1, shape[1]}), side(), side()};
    if (Product(taps) > most_) return std::nullopt;
    const Border border = random_.OneIn(2) ? Border::kZero : Border::kReflect;
    return Input(test::kPixelTypes, shape).Filter(taps, border);
  }

  std::optional<Case> MatrixProduct() {
    const Dims size =
        Lopsided(4, most_ * random_.Pick({1, 1, 64}));  // Batch, rows, depth, columns.
    if (Product(size) / std::min({size[1], size[2], size[3]}) > most_) return std::nullopt;
    const DType dtype = random_.Pick(test::kFloats);
    Case test;
    const Operand b = test.Input(dtype, {size[0], size[2], size[3]}, Order()).last();
    return test.Input(dtype, {size[0], size[1], size[2]}, Order())
        .Then(MatMul{}, {b}, {dtype, test::kDense});
  }

  std::optional<Case> Reducing() {
    using enum Reduction;
    const Reduction reduction = random_.Pick(std::array{kMean, kMax, kArgMax});
    const Dims axes = reduction == kArgMax ? Dims{Axis()} : Axes();
    return Input(std::array{test::kFp16, test::kFp32, DType::kUint8, DType::kInt64}, Lopsided(3))
        .Then(Reduce{reduction, axes});
  }

  std::optional<Case> Softmaxing() {
    const Softmax op{Axis()};
    return Input(test::kFloats, Lopsided(3)).Then(op);
  }

  std::optional<Case> Normalizing() {
    Case test = Input(test::kFloats, Lopsided(3));
    const Operand x = test.last();
    Operand affine = test.Constant({1}).last();
    affine.view = affine.view.BroadcastTo(x.view.shape);
    return test.From(x).Then(Normalize{Axes()}, {affine, affine});
  }

  std::optional<Case> Ranking() {
    const Dims shape = Lopsided(3);
    const int axis = Axis();
    const TopK op{axis, random_.Pick({shape[axis], UpTo(shape[axis])})};
    return Input(std::array{test::kFp16, test::kFp32, DType::kUint8, DType::kInt64}, shape)
        .Then(op);
  }

  std::optional<Case> Gathering() {
    const Dims shape = Lopsided(3);
    const int axis = Axis();
    Case test = Input(test::kAllTypes, shape);
    const Operand x = test.last();
    const Operand indices =
        test.Input(DType::kInt64, shape, Order(), {.high = static_cast<float>(shape[axis])}).last();
    return test.From(x).Then(Gather{axis}, {indices});
  }

  std::optional<Case> Interpolating() {
    const Dims out = Lopsided(4);
    const Dims in = Lopsided(2, UpTo(most_ / out[0] / out[1]));
    return Resized(random_.Pick(test::kFloats), {out[0], out[1], in[0], in[1]}, Order(), out[2],
                   out[3]);
  }

  std::optional<Case> Copying() {
    const Dims shape = Lopsided(6);
    Dims order = {0, 1, 2, 3, 4, 5};
    for (int i = 1; i < std::ssize(order); ++i) std::swap(order[i], order[random_.Int(0, i)]);
    return CopyOfView(random_.Pick(test::kAllTypes), shape,
                      [&](const View& view) { return view.Transposed(order); });
  }

  std::optional<Case> Mapping() {
    using enum Function;
    const Dims shape = Lopsided(3);
    const Elementwise op{random_.Pick(std::array{kAdd, kDiv, kPow, kMod})};
    const DType dtype = random_.Pick(std::array{test::kFp16, test::kFp32, DType::kInt32});
    Case test;
    const Operand b = test.Input(dtype, shape, Order(), {.low = 1, .high = 3}).last();
    return test.Input(dtype, shape, Order(), {.low = 1, .high = 30}).Then(op, {b});
  }

  std::optional<Case> Detecting() {
    const Dims size = Lopsided(3, most_ / 5);  // Frames, anchors, classes.
    const Detect op{
        .classes = static_cast<int>(size[2]),
        .max_detections = static_cast<int>(random_.Pick({1, 300, Detect::kMaxDetections}))};
    if (size[0] > 1024 || op.classes > Detect::kMaxClasses) return std::nullopt;
    return Detection(random_.Pick(test::kFloats), op, size[0], size[1], size[1]);
  }

 private:
  // As likely in each octave.
  int64_t UpTo(int64_t most) {
    return static_cast<int64_t>(std::pow(static_cast<double>(most), random_.Real(0, 1)));
  }

  // Sizes that multiply to nearly `total`. About half of them are 1.
  Dims Lopsided(int axes, int64_t total) {
    Dims sizes(axes, 1);
    for (int i = 0; i < axes / 2 + 1; ++i) {
      const int64_t factor = i == axes / 2 ? total : UpTo(total);
      sizes[random_.Int(0, axes - 1)] *= factor;
      total /= factor;
    }
    return sizes;
  }
  Dims Lopsided(int axes) { return Lopsided(axes, most_); }

  int Axis() { return static_cast<int>(random_.Int(0, 2)); }
  Dims Axes() { return random_.Pick(std::vector<Dims>{{0}, {1}, {2}, {0, 2}, {1, 2}, {0, 1, 2}}); }
  test::Layout Order() { return {.dense = random_.OneIn(2)}; }

  Case Input(const auto& types, const Dims& shape) {
    const DType dtype = random_.Pick(types);
    return Case().Input(dtype, shape, Order());
  }

  // Windows of these taps. It may widen `shape` to hold them.
  std::optional<test::Geometry> Sweep(Dims& shape, const Dims& taps, int64_t out_channels) {
    const size_t axes = taps.size();
    test::Geometry geometry{
        .taps = taps, .strides = Dims(axes), .dilations = Dims(axes), .pads = Dims(2 * axes)};
    const bool pads = random_.OneIn(2);
    for (size_t i = 0; i < axes; ++i) {
      geometry.dilations[i] = taps[i] > 1 && random_.OneIn(4) ? UpTo(1000) : 1;
      const int64_t reach = (taps[i] - 1) * geometry.dilations[i];
      geometry.strides[i] = random_.OneIn(3) ? UpTo(shape[2 + i]) : 1;
      if (!pads) shape[2 + i] += reach;
      if (pads)
        geometry.pads[i] = geometry.pads[axes + i] =
            (reach + 1) / 2 + (random_.OneIn(8) ? UpTo(1000) : 0);
    }
    const absl::StatusOr<Windows> windows = geometry.WindowsOn(shape);
    if (!windows.ok()) return std::nullopt;
    Dims result = {shape[0], out_channels};
    for (const Window& window : *windows) result.push_back(window.out());
    for (const Dims& each : {shape, result}) {
      const absl::StatusOr<TensorType> type = TensorType::Make(test::kFp32, each);
      if (!type.ok() || type->elements() > 2 * most_) return std::nullopt;
    }
    return geometry;
  }

  test::Random random_;
  int64_t most_;
};

struct Kind {
  const char* name;
  std::optional<Case> (Draws::*draw)();
};

// Convolutions have the most ways to be lopsided.
constexpr Kind kConvolution = {"convolution", &Draws::Convolution};
constexpr Kind kPool = {"pool", &Draws::Pooling};
constexpr Kind kKinds[] = {kConvolution,
                           {"filter", &Draws::Filtering},
                           kPool,
                           {"matmul", &Draws::MatrixProduct},
                           kConvolution,
                           {"reduce", &Draws::Reducing},
                           {"softmax", &Draws::Softmaxing},
                           {"normalize", &Draws::Normalizing},
                           kConvolution,
                           {"top k", &Draws::Ranking},
                           {"gather", &Draws::Gathering},
                           {"interpolate", &Draws::Interpolating},
                           kConvolution,
                           {"copy", &Draws::Copying},
                           {"element-wise", &Draws::Mapping},
                           {"detect", &Draws::Detecting},
                           kConvolution,
                           kPool,
                           kConvolution,
                           kConvolution};

struct Row {
  const Kind* kind = nullptr;
  std::string name;
  double estimate_micros = 0;
  std::optional<Trial> trial;
};

std::string NameOf(const Step& step) {
  const View& x = step.input(std::holds_alternative<DecodeBoxes>(step.op()) ? 1 : 0).view;
  std::string name =
      absl::StrCat(ToString(step.op()), ": ", ToString(x.type()),
                   x.IsDense() ? "" : " channels last", " -> ", ToString(step.output().view.shape));
  if (std::holds_alternative<Filter>(step.op()))
    absl::StrAppend(&name, " taps ", ToString(step.input(1).view.shape));
  return name;
}

Row Prepare(int index, const ExtremeOptions& options, const Backend& backend) {
  Row row{.kind = &kKinds[index % std::size(kKinds)]};
  Draws draws(test::Random(options.seed).Next() + index, options.most_elements);
  while (true) {
    const std::optional<Case> test = (draws.*row.kind->draw)();
    if (!test) continue;
    const Program program = test->Build();
    const double seconds = device::EstimateSeconds(program, backend.device().is_host());
    if (seconds > options.most_seconds) continue;
    row.name = NameOf(program.steps[0]);
    row.estimate_micros = seconds * 1e6;
    row.trial.emplace(std::make_shared<const Problem>(*test), backend);
    return row;
  }
}

}  // namespace

absl::Status TimeExtremes(const ExtremeOptions& options, const Settings& settings,
                          std::ostream& out) {
  engine::Backends backends(settings.cuda);
  ASSIGN_OR_RETURN(const Backend* backend, backends.Get(settings.backend));
  out << "Microseconds of " << backend->name() << " on " << backend->device().name() << ".\n"
      << absl::StrFormat("%5s %7s %10s %10s %9s\n", "", "ratio", "time", "estimate", "planning");
  std::map<std::string, double> worst;
  int failures = 0;
  const int end = options.first + options.count;
  for (int first = options.first; first < end; first += kCasesAtOnce) {
    std::vector<Row> rows(std::min(kCasesAtOnce, end - first));
    OnThreads(std::ssize(rows), std::ssize(rows), [&](int64_t i) {
      rows[i] = Prepare(first + static_cast<int>(i), options, *backend);
    });
    for (Row& row : rows) row.trial->TimeOnce();
    OnThreads(std::ssize(rows), std::ssize(rows), [&](int64_t i) { rows[i].trial->Check(); });
    for (int index = first; const auto& [kind, name, estimate, trial] : rows) {
      const double ratio = trial->whole_micros() / estimate;
      worst[kind->name] = std::max(worst[kind->name], ratio);
      out << absl::StrFormat("%5d %7.3f %10.0f %10.0f %9.0f  %s | %s\n", index++, ratio,
                             trial->whole_micros(), estimate, trial->planning_micros(), name,
                             trial->kernels());
      if (!trial->status().ok()) out << "FAILED " << trial->status().message() << '\n';
      // After a CUDA error, all else would fail too.
      if (absl::IsInternal(trial->status())) return trial->status();
      if (!trial->status().ok() || ratio > 1) ++failures;
    }
    out.flush();
  }
  for (const auto& [kind, ratio] : worst) out << absl::StrFormat("worst %7.3f  %s\n", ratio, kind);
  if (failures == 0) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat(failures, " runs failed, gave wrong results or outlasted their estimates"));
}

}  // namespace convlane::bench
