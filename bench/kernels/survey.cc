// Every primitive in each of its types, at sizes that a seed moves off the usual ones.
#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "bench/kernels/workloads.h"
#include "kernels/ops/vision/frame_placement.h"
#include "tests/tester/attention.h"
#include "tests/tester/names.h"
#include "tests/vision/table.h"

namespace convlane::bench {
namespace {

using test::Case;
using test::kDense;
using test::kFp16;
using test::kFp32;
using test::Layout;

class Surveyor {
 public:
  explicit Surveyor(uint64_t seed) : random_(seed) {}

  std::vector<Workload> Run() && {
    for (const DType dtype : test::kPixelTypes) {
      Start("frames", dtype);
      Frames({1, 3, Near(1080, 2), Near(1920, 2)});
      Frames({1, 1, Near(480, 2), Near(640, 2)});
    }
    for (const DType dtype : test::kFloats) {
      Start("feature maps", dtype);
      FeatureMaps({1, Near(256, 8), Near(20, 2), Near(20, 2)});
      FeatureMaps({8, Near(96, 8), Near(80, 2), Near(80, 2)});
      FeatureMaps({1, Near(20, 2) + 1, Near(360, 2), Near(640, 2)});
      Start("rows", dtype);
      Rows();
      Products();
      Attending();
      Recurring();
      Start("vision", dtype);
      Vision();
    }
    for (const DType dtype : {DType::kUint8, DType::kInt32, DType::kInt64}) {
      Start("integers", dtype);
      Integers({1, Near(300)});
      Integers({Near(1080), Near(1920)});
    }
    return std::move(workloads_);
  }

 private:
  // A multiple of `multiple` within a fifth of `size`.
  int64_t Near(int64_t size, int64_t multiple = 1) {
    return random_.Int(size * 4 / 5 / multiple, size * 6 / 5 / multiple) * multiple;
  }

  void Start(std::string_view group, DType dtype) {
    group_ = absl::StrCat(group, " ", absl::AsciiStrToLower(ToString(dtype)));
    dtype_ = dtype;
  }

  Case Input(const Dims& shape, const Layout& layout = {}) const {
    return Case().Input(dtype_, shape, layout);
  }

  Workload& Add(std::string_view what, const Dims& shape, const Case& test) {
    return workloads_.emplace_back(Workload{
        .group = group_, .name = absl::StrCat(what, " ", absl::StrJoin(shape, "x")), .test = test});
  }

  // Named by its operation.
  void Add(const Dims& shape, const Case& test) {
    Add(ToString(test.Build().steps[0].op()), shape, test);
  }

  void Frames(const Dims& shape) {
    const auto [channels, height, width] = std::tuple(shape[1], shape[2], shape[3]);
    for (const int taps : {3, 7, 15}) {
      Add(absl::StrCat("filter ", taps), shape,
          Input(shape).Filter({1, taps, taps}, Border::kZero, {dtype_}));
      Add(shape, Input(shape).Pool(Pool::Kind::kMax, {.taps = {taps, taps}}));
    }
    Add(shape, Input(shape).Pool(Pool::Kind::kMin, {.taps = {1, 15}}));
    Add(shape, Input(shape).Pool(Pool::Kind::kMax, {.taps = {2, 2}, .strides = {2}, .pads = {0}}));
    Add(shape, Input(shape).Pool(Pool::Kind::kMax, {.taps = {15, 15}, .strides = {2}}));
    for (const int64_t scale : {2, 3}) {
      Add(absl::StrCat("upsample ", scale), shape,
          CopyOfView(dtype_, {height, 1, width, 1, channels}, [&](const View& view) {
            return view.BroadcastTo({height, scale, width, scale, channels});
          }));
    }
    Add("focus", shape, CopyOfView(dtype_, {height / 2, 2, width / 2, 2, channels}, [](auto& view) {
          return view.Transposed(Dims{0, 2, 3, 1, 4});
        }));
    Add("crop", shape, CopyOfView(dtype_, {height, width, channels}, [&](const View& view) {
          return view.Sliced(1, 1, width - 3);
        }));
    Add("to fp32", shape, Input(shape).Then(Copy{}, {}, {kFp32}));
    Add("to fp32 planes", shape, Input(shape).Then(Copy{}, {}, {kFp32, kDense}));
    Add("planes to uint16", shape, Input(shape, kDense).Then(Copy{}, {}, {DType::kUint16}));
    if (!IsFloat(dtype_)) return;
    for (const auto& [out, taps] : {std::pair(channels, 3), {channels, 9}, {16, 3}}) {
      Add(absl::StrCat("conv ", taps, "x", taps, " to ", out), shape,
          Input(shape).Conv({.channels = out, .taps = {taps, taps}}));
    }
    Resize(shape, kDense, Near(640), Near(640));
  }

  void Resize(const Dims& shape, const Layout& layout, int64_t height, int64_t width) {
    Add(absl::StrCat("resize ", layout.dense ? "planes " : "", "to ", height, "x", width), shape,
        Resized(dtype_, shape, layout, height, width));
  }

  void Normalized(std::string_view what, const Dims& shape, const Dims& axes,
                  const Layout& layout) {
    Case test;
    Dims channels(shape.size(), 1);
    channels[1] = shape[1];
    std::vector<Operand> affine = {test.Constant(channels).last(), test.Constant(channels).last()};
    for (Operand& each : affine) each.view = each.view.BroadcastTo(shape);
    Add(what, shape,
        test.Input(dtype_, shape, layout).Then(Normalize{axes}, affine, {dtype_, layout}));
  }

  // With a second input of `other`'s shape, broadcast.
  void Binary(Function function, const Dims& shape, const Dims& other) {
    Case test;
    Operand b = test.Input(dtype_, other, {}, {.low = 1, .high = 2}).last();
    b.view = b.view.BroadcastTo(shape);
    const Elementwise op{.function = function};
    Add(absl::StrCat(ToString(op), other == shape ? "" : " broadcast"), shape,
        test.Input(dtype_, shape, {}, {.low = 1, .high = 9}).Then(op, {b}));
  }

  void FeatureMaps(const Dims& shape) {
    using enum Reduction;
    const auto [channels, height, width] = std::tuple(shape[1], shape[2], shape[3]);
    Add(shape, Input(shape).Pool(Pool::Kind::kMax, {.taps = {3, 3}, .strides = {2}}));
    Add(shape, Input(shape).Pool(Pool::Kind::kAverage, {.taps = {3, 3}}));
    Add(shape, Input(shape).Pool(Pool::Kind::kAverage, {.taps = {height / 2, width / 2},
                                                        .strides = {height / 2, width / 2},
                                                        .pads = {0}}));
    for (const int taps : {3, 7, 13}) {
      Add(shape,
          Input(shape).Conv({.channels = channels, .taps = {taps, taps}, .groups = channels}));
    }
    Resize(shape, {}, 2 * height, 2 * width);
    Resize(shape, kDense, 2 * height, 2 * width);
    Add("to planes", shape, Input(shape).Then(Copy{}, {}, {kFp32, kDense}));
    Add(shape, Input(shape).Then(Elementwise{.activation = test::kGelu}));
    Binary(Function::kAdd, shape, shape);
    Binary(Function::kMul, shape, {shape[0], channels, 1, 1});
    Binary(Function::kPow, shape, {1, 1, 1, 1});
    Binary(Function::kLess, shape, {1, 1, 1, 1});
    Add(shape, Input(shape).Then(Reduce{kMean, {2, 3}}));
    Add(shape, Input(shape).Then(Reduce{kSum, {0, 1, 2, 3}}));
    for (const Layout& layout : {Layout{}, kDense}) {
      const std::string how = layout.dense ? " in planes" : "";
      Add("max of channels" + how, shape, Input(shape, layout).Then(Reduce{kMax, {1}}));
      Add("argmax of channels" + how, shape, Input(shape, layout).Then(Reduce{kArgMax, {1}}));
      Add("softmax of channels" + how, shape,
          Input(shape, layout).Then(Softmax{1}, {}, {dtype_, layout}));
      Normalized("layer norm" + how, shape, {1}, layout);
      Normalized("instance norm" + how, shape, {2, 3}, layout);
    }
    Normalized("group norm", shape, {1, 2, 3}, {});
  }

  void Rows() {
    for (const Dims& shape : {Dims{1, Near(1000)},
                              {Near(2400), Near(200)},
                              {Near(8400), Near(1600)},
                              {1, Near(1'000'000)}}) {
      Add(shape, Input(shape).Then(Softmax{1}));
      Add(shape, Input(shape).Then(Reduce{Reduction::kArgMax, {1}}));
      Add(shape, Input(shape).Then(TopK{1, 5}));
    }
    for (const auto& [rows, length, k] : {std::tuple(1, 8400, 300),
                                          {16, 8400, 300},
                                          {1, 24'000, 300},
                                          {1, 672'000, 1000},
                                          {1, 20'000, 10'000}}) {
      const Dims shape = {rows, Near(length)};
      Add(shape, Input(shape).Then(TopK{1, k}));
    }
    for (const auto& [rows, picked] : {std::pair(8400, 300), {100'000, 50'000}}) {
      const Dims shape = {Near(rows), Near(80, 4)};
      Case test;
      Operand indices =
          test.Input(DType::kInt64, {picked, 1}, {}, {.high = static_cast<float>(shape[0] - 1)})
              .last();
      indices.view = indices.view.BroadcastTo({picked, shape[1]});
      Add(absl::StrCat("gather ", picked, " rows of"), shape,
          test.Input(dtype_, shape).Then(Gather{0}, {indices}))
          .bytes = 2 * picked * shape[1] * SizeOf(dtype_);
    }
  }

  void Products() {
    // Batch, rows, depth and columns: attention, mask prototypes, a large product and thin ones.
    for (const Dims& size : {Dims{4, Near(400), 32, Near(400)},
                             {96, Near(200), Near(200), 64},
                             {1, Near(100), 32, Near(25'600, 8)},
                             {1, Near(2000, 8), Near(2000, 8), Near(2000, 8)},
                             {1, 64, Near(65'536), 64},
                             {1, 1, Near(4000), Near(1000)},
                             {Near(50'000), 3, 3, 3}}) {
      Case test;
      const Operand b = test.Input(dtype_, {size[0], size[2], size[3]}, kDense).last();
      Add(size, test.Input(dtype_, {size[0], size[1], size[2]}, kDense)
                    .Then(MatMul{}, {b}, {dtype_, kDense}));
    }
  }

  // A text recogniser's LSTM: 80 places, both ways, with 48 units.
  void Recurring() {
    const Dims inputs = {1, 80, 2, 192};
    Case test;
    const std::vector<Operand> others = {
        test.Constant({2, 48, 192}, {-0.1F, 0.1F}).last(), test.Constant({2, 192}).last(),
        test.Input(kFp32, {1, 2, 2, 48}, kDense).last(),
        test.Input(DType::kInt32, {1, 1, 1, 1}, kDense, {.low = 80, .high = 80}).last()};
    Add(inputs, test.Input(kFp32, inputs, kDense)
                    .Then(Recurrent{.last_runs_backward = true}, others, {dtype_, kDense}));
  }

  // A ViT's heads, and one level of a DETR's deformable attention.
  void Attending() {
    Add({1, 12, 197, 64},
        test::AttentionCase({.dtype = dtype_, .heads = 12, .queries = 197, .keys = 197}));
    const Dims level = {8, 32, 80, 80};
    Case test;
    const Operand grid = test.Input(kFp32, {8, 300, 4, 2}, kDense, {.low = -1, .high = 1}).last();
    Add(level, test.Input(dtype_, level).Then(GridSample{}, {grid}, {dtype_}));
  }

  void Integers(const Dims& shape) {
    Binary(Function::kAdd, shape, shape);
    Binary(Function::kDiv, shape, {1, 1});
    Binary(Function::kEqual, shape, {1, 1});
    Add("to fp32", shape, Input(shape).Then(Copy{}, {}, {kFp32}));
    Add("transpose", shape,
        CopyOfView(dtype_, shape, [](const View& view) { return view.Transposed(Dims{1, 0}); }));
    Add(shape, Input(shape).Then(Reduce{Reduction::kMax, {1}}));
  }

  void Antialiasing(int frames) {
    using enum PrepareFrame::Interpolation;
    struct Resize {
      std::string_view name;
      PrepareFrame::Interpolation interpolation;
      FitRule rule;
    };
    for (const auto& [name, interpolation, rule] :
         {Resize{"bilinear crop to 224", kBilinear, {Fit::kCentreCrop, {224, 224}, 0.875}},
          {"bicubic crop to 224", kBicubic, {Fit::kCentreCrop, {224, 224}, 0.95}},
          {"bilinear to 224", kBilinear, {Fit::kStretch, {224, 224}}},
          {"bicubic to 224", kBicubic, {Fit::kStretch, {224, 224}}},
          {"bilinear to 512", kBilinear, {Fit::kStretch, {512, 512}}}}) {
      const PrepareFrame op{rule.target.height, rule.target.width, {}, interpolation};
      for (const auto& [pixels, format] :
           {std::pair("rgb ", FrameFormat{1920, 1080, 3 * 1920, PixelFormat::kRgb}),
            {"rgb16 ", {1920, 1080, 6 * 1920, PixelFormat::kRgb, 16}},
            {"grey16 ", {1920, 1080, 2 * 1920, PixelFormat::kGrey, 16}},
            {"nv12 ", {1920, 1080, 1920, PixelFormat::kNv12}},
            {"rgb ", {3840, 2160, 3 * 3840, PixelFormat::kRgb}}}) {
        const FrameRow row{.format = format, .placement = Place(format, rule, rule.target)};
        Add(absl::StrCat("antialias ", pixels, name), {frames, format.height, format.width},
            Case().Input(test::MakeTable(std::vector(frames, row))).Then(op, {}, {dtype_}))
            .bytes = frames * (format.bytes() + int64_t{3} * op.height * op.width * SizeOf(dtype_));
      }
    }
  }

  void Vision() {
    constexpr int kSide = 640;
    for (const int frames : {1, 16}) {
      for (const auto& [width, height] : {std::pair(kSide, kSide), {1920, 1080}, {3840, 2160}}) {
        for (const PixelFormat pixels : {PixelFormat::kRgb, PixelFormat::kNv12}) {
          const bool rgb = pixels == PixelFormat::kRgb;
          const FrameFormat format{width, height, rgb ? 3 * width : width, pixels};
          const FrameRow row{
              .format = format,
              .placement = Place(format, {Fit::kLetterboxCentred, {kSide, kSide}}, {kSide, kSide})};
          // Each row of the result reads two of the frame's.
          const int64_t read =
              std::min<int64_t>(format.bytes(), format.bytes() * 2 * kSide / width);
          Add(rgb ? "prepare rgb" : "prepare nv12", {frames, height, width},
              Case()
                  .Input(test::MakeTable(std::vector(frames, row)))
                  .Then(PrepareFrame{kSide, kSide}, {}, {dtype_}))
              .bytes = frames * (read + int64_t{3} * kSide * kSide * SizeOf(dtype_));
        }
      }
      Antialiasing(frames);
      for (const int candidates : {100, 1000, 8400}) {
        Add(absl::StrCat("detect among ", candidates), {frames, 8400, 84},
            Detection(dtype_, {.classes = 80}, frames, 8400, candidates));
      }
    }
  }

  test::Random random_;
  std::string group_;
  DType dtype_ = kFp16;
  std::vector<Workload> workloads_;
};

}  // namespace

std::vector<Workload> Survey(uint64_t seed) { return Surveyor(seed).Run(); }

}  // namespace convlane::bench
