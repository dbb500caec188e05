#include "bench/kernels/workloads.h"

#include <algorithm>
#include <map>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "tests/oracle/elements.h"
#include "tests/tester/names.h"
#include "tests/vision/table.h"

namespace convlane::bench {
namespace {

using test::Case;
using test::kFp16;
using test::kFp32;
using Fields = std::map<std::string_view, std::string_view>;

// A convolution that has not been checked yet.
struct Draft {
  DType dtype = kFp16;
  Dims shape;
  test::Layer layer;

  absl::StatusOr<int64_t> Operations() const {
    const test::Geometry geometry = {layer.taps, layer.strides, layer.dilations};
    ASSIGN_OR_RETURN(const Windows windows, geometry.WindowsOn(shape));
    Dims weights = {layer.channels, shape[1] / layer.groups};
    weights.insert(weights.end(), layer.taps.begin(), layer.taps.end());
    std::vector<TensorType> types;
    for (const Dims& each : {shape, weights, Dims{layer.channels}}) {
      ASSIGN_OR_RETURN(const TensorType type, TensorType::Make(kFp32, each));
      types.push_back(type);
    }
    const Conv conv = {.windows = windows, .groups = layer.groups};
    RETURN_IF_ERROR(ResultTypes(conv, types).status());
    return OperationCount(conv, types);
  }

  Workload ToWorkload(std::string group, int count) const {
    const Case test = Case().Input(dtype, shape).Conv(layer);
    const std::string op = ToString(test.Build().steps[0].op());
    return {.group = std::move(group),
            .name = absl::StrCat(shape[0], "x", absl::StrJoin(shape.begin() + 2, shape.end(), "x"),
                                 " ", shape[1], ">", layer.channels, absl::StripPrefix(op, "conv")),
            .count = count,
            .test = test};
  }
};

template <class T, class Value>
bool Allows(const std::vector<T>& list, const Value& value) {
  return list.empty() || std::ranges::count(list, value) > 0;
}

absl::Status AddLayer(Fields& fields, const LayerFilter& filter, std::vector<Workload>& layers) {
  const auto refuse = [&](std::string_view column, std::string_view expected) {
    return absl::InvalidArgumentError(absl::StrCat(
        "column ", column, " is '", absl::CHexEscape(fields[column]), "'; it must be ", expected));
  };
  std::map<std::string_view, int> number;
  for (const std::string_view column :
       {"count", "n", "h", "w", "c", "k", "r", "stride", "groups"}) {
    if (!absl::SimpleAtoi(fields[column], &number[column]) || number[column] < 1) {
      return refuse(column, "a whole number, at least 1");
    }
  }
  const std::string_view suite = fields["suite"];
  const std::string_view dtype = fields["dtype"];
  if (dtype != "fp16" && dtype != "fp32") return refuse("dtype", "fp16 or fp32");
  const Draft draft = {.dtype = dtype == "fp16" ? kFp16 : kFp32,
                       .shape = {number["n"], number["c"], number["h"], number["w"]},
                       .layer = {.channels = number["k"],
                                 .taps = Dims(2, number["r"]),
                                 .strides = {number["stride"]},
                                 .groups = number["groups"],
                                 .activation = test::kSilu}};
  RETURN_IF_ERROR(draft.Operations().status());
  if (Allows(filter.suites, suite) && Allows(filter.batches, number["n"]) &&
      Allows(filter.dtypes, dtype)) {
    layers.push_back(
        draft.ToWorkload(absl::StrCat(suite, " batch ", number["n"], " ", dtype), number["count"]));
  }
  return absl::OkStatus();
}

Draft RandomDraft(test::Random& random) {
  const int64_t axes = random.Pick({1, 2, 2, 2, 2, 3});
  const auto channels = [&] {
    return random.OneIn(3) ? random.Int(1, 100) : random.Pick({8, 16, 32}) * random.Int(1, 12);
  };
  Draft draft = {.dtype = random.OneIn(4) ? kFp32 : kFp16,
                 .shape = {random.Pick({1, 1, 2, 4, 8}), channels()},
                 .layer = {.channels = channels(), .activation = test::kRelu}};
  test::Layer& layer = draft.layer;
  if (random.OneIn(6)) {
    layer.groups = draft.shape[1];
    layer.channels = layer.groups * random.Pick({1, 1, 1, 2});
  } else if (random.OneIn(5)) {
    layer.groups = random.Pick({2, 3, 4, 8, 32});
    draft.shape[1] = layer.groups * std::max<int64_t>(draft.shape[1] / layer.groups, 2);
    layer.channels = layer.groups * std::max<int64_t>(layer.channels / layer.groups, 2);
  }
  const int64_t taps = axes == 1   ? random.Pick({1, 3, 5, 9, 15, 31})
                       : axes == 2 ? random.Pick({1, 1, 3, 3, 3, 3, 5, 7, 11, 15})
                                   : random.Pick({1, 3, 3, 3, 5});
  layer.taps = Dims(axes, taps);
  if (axes > 1 && random.OneIn(8)) layer.taps[random.Int(0, axes - 1)] = 1;
  layer.strides = {random.Pick({1, 1, 1, 2})};
  layer.dilations = {taps == 1 ? 1 : random.Pick({1, 1, 1, 1, 2, 4})};
  const int64_t longest = axes == 1 ? 16'000 : axes == 2 ? 200 : 40;
  for (int axis = 0; axis < axes; ++axis) draft.shape.push_back(random.Int(longest / 16, longest));
  return draft;
}

}  // namespace

absl::StatusOr<std::vector<Workload>> Layers(std::string_view table, const LayerFilter& filter) {
  std::vector<Workload> layers;
  std::vector<std::string_view> columns;
  int number = 0;
  for (const std::string_view line : absl::StrSplit(absl::StripPrefix(table, "\uFEFF"), '\n')) {
    ++number;
    if (absl::StripAsciiWhitespace(line).empty() || line.starts_with('#')) continue;
    std::vector<std::string_view> cells = absl::StrSplit(line, '\t');
    for (std::string_view& cell : cells) cell = absl::StripAsciiWhitespace(cell);
    if (columns.empty()) {
      columns = cells;
      continue;
    }
    Fields fields;
    for (size_t i = 0; i < std::min(cells.size(), columns.size()); ++i)
      fields[columns[i]] = cells[i];
    if (const absl::Status status = AddLayer(fields, filter, layers); !status.ok()) {
      return absl::InvalidArgumentError(absl::StrCat("line ", number, ": ", status.message()));
    }
  }
  if (layers.empty()) return absl::InvalidArgumentError("no layer is left to time");
  return layers;
}

Case CopyOfView(DType dtype, const Dims& shape, absl::FunctionRef<View(const View&)> rearrange) {
  Case test;
  Operand x = test.Input(dtype, shape, test::kDense).last();
  x.view = rearrange(x.view);
  return test.From(x).Then(Copy{}, {}, {.layout = test::kDense});
}

Case Resized(DType dtype, const Dims& shape, const test::Layout& layout, int64_t height,
             int64_t width) {
  Case test;
  std::vector<Operand> tables;
  for (const auto& [in, out] : {std::pair(shape[2], height), {shape[3], width}}) {
    Tensor positions(*TensorType::Make(DType::kInt32, {out}));
    for (int64_t i = 0; i < out; ++i) {
      positions.mutable_values<int32_t>()[i] = static_cast<int32_t>(i * in / out);
    }
    tables.push_back(test.Input(positions).last());
    tables.push_back(test.Constant({out}, {.high = 1}).last());
  }
  return test.Input(dtype, shape, layout).Then(Interpolate{}, tables, {dtype, layout});
}

Case Detection(DType dtype, const Detect& op, int64_t frames, int64_t anchors, int64_t candidates) {
  constexpr int kBoxesPerObject = 10;
  const int64_t channels = 4 + op.classes;
  Tensor head(*TensorType::Make(dtype, {frames, anchors, channels}));
  test::Random random(1);
  for (int64_t row = 0; row < frames * anchors; ++row) {
    const auto set = [&](int64_t channel, float value) {
      oracle::Store(dtype, head.mutable_bytes().data(), row * channels + channel, value);
    };
    test::Random object(random.Int(0, candidates / kBoxesPerObject));
    for (int axis = 0; axis < 2; ++axis) {
      const float start = object.Real(0, 600);
      set(axis, start + random.Real(0, 4));
      set(2 + axis, start + random.Real(36, 40));
    }
    for (int c = 0; c < op.classes; ++c) set(4 + c, random.Real(0, 0.2F));
    if (random.Int(1, anchors) <= candidates)
      set(4 + object.Int(0, std::min(op.classes - 1, 2)), random.Real(0.3F, 1));
  }
  static constexpr char kNeverRead = 0;
  const test::DetectRow row{{.data = &kNeverRead},
                            {.score_threshold = 0.25F, .iou_threshold = 0.45F}};
  Case test;
  const Operand heads = test.Input(head).last();
  return test.Input(test::MakeTable(std::vector(frames, row), op.classes))
      .Detect(op, heads, test::kDense);
}

std::vector<Workload> ImageOperations() {
  const Dims frame = {1, 3, 1080, 1920};
  std::vector<Workload> operations;
  const auto add = [&](std::string_view what, const Dims& shape, const Case& test) -> Workload& {
    return operations.emplace_back(
        Workload{.group = "images fp32",
                 .name = absl::StrCat(what, " ", shape[2], "x", shape[3], "x", shape[1]),
                 .test = test});
  };
  for (const int taps : {3, 5, 11, 31}) {
    const auto filter = [&](const test::Layout& layout) {
      return Case().Input(kFp32, frame, layout).Filter({1, taps, taps}, {}, {.layout = layout});
    };
    add(absl::StrCat("filter ", taps), frame, filter({})).planar = filter(test::kDense);
  }
  const Dims small = {1, 256, 20, 20};
  for (const auto& [taps, shape] :
       {std::pair(3, frame), {31, frame}, {9, {1, 64, 540, 960}}, {5, small}, {13, small}}) {
    add(absl::StrCat("max pool ", taps), shape,
        Case().Input(kFp32, shape).Pool(Pool::Kind::kMax, {.taps = {taps, taps}}));
  }
  add("upsample 2x", frame, CopyOfView(kFp32, {1080, 1, 1920, 1, 3}, [](const View& view) {
        return view.BroadcastTo({1080, 2, 1920, 2, 3});
      }));
  add("focus", frame, CopyOfView(kFp32, {540, 2, 960, 2, 3}, [](const View& view) {
        return view.Transposed(Dims{0, 2, 3, 1, 4});
      }));
  return operations;
}

std::vector<Workload> RandomConvolutions(int count, uint64_t seed) {
  constexpr int64_t kMostOperations = 30'000'000'000;
  constexpr int64_t kMostElements = 16'000'000;
  test::Random random(seed);
  std::vector<Workload> workloads;
  while (std::ssize(workloads) < count) {
    const Draft draft = RandomDraft(random);
    const int64_t pixels = Product(draft.shape) / draft.shape[1];
    if (draft.Operations().value_or(INT64_MAX) > kMostOperations ||
        pixels * std::max(draft.shape[1], draft.layer.channels) > kMostElements) {
      continue;
    }
    Workload& added = workloads.emplace_back(draft.ToWorkload("random", 1));
    added.name.insert(0, draft.dtype == kFp16 ? "fp16 " : "fp32 ");
  }
  return workloads;
}

}  // namespace convlane::bench
