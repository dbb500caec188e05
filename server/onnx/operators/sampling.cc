// Operators that read an image between its pixels, at positions known only at run time.
#include <algorithm>

#include "server/onnx/operator.h"

namespace convlane::onnx {
namespace {

using enum Function;

Result SampleGrid(Call& call) {
  using enum GridSample::Mode;
  using enum GridSample::Padding;
  const std::string mode = call.String("mode", "linear");
  const std::string padding = call.String("padding_mode", "zeros");
  const GridSample op = {.mode = mode == "nearest"         ? kNearest
                                 : mode.ends_with("cubic") ? kCubic
                                                           : kLinear,
                         .padding = padding == "zeros"    ? kZeros
                                    : padding == "border" ? kBorder
                                                          : kReflection,
                         .align_corners = call.Int("align_corners") != 0};
  ASSIGN_OR_RETURN(const Value grid, call.Convert(call.input(1), DType::kFloat32));
  return call.graph().Apply(op, {call.input(), grid});
}

// The grid of a DeformConv with no offsets: [places, taps, axes], with the innermost axis first.
Result RegularGrid(Call& call, const Windows& windows, int64_t places, int64_t taps) {
  ASSIGN_OR_RETURN(const TensorType type,
                   TensorType::Make(DType::kFloat32, {places, taps, std::ssize(windows)}));
  RETURN_IF_ERROR(call.tables().Spend(TableBudget::kPlainEntry * type.elements()));
  Tensor grid(type);
  auto next = grid.mutable_values<float>().begin();
  for (int64_t sample = 0; sample < places * taps; ++sample) {
    int64_t place = sample / taps;
    int64_t tap = sample % taps;
    for (auto window = windows.rbegin(); window != windows.rend(); ++window) {
      const int64_t pixel = place % window->out() * window->stride() - window->pad_before() +
                            tap % window->taps() * window->dilation();
      *next++ = static_cast<float>(static_cast<double>(2 * pixel + 1) / window->in() - 1);
      place /= window->out();
      tap /= window->taps();
    }
  }
  return call.Constant(std::move(grid));
}

// Samples the image at every tap of every window, and multiplies those as a 1x1 convolution.
Result DeformConv(Call& call) {
  enum : uint8_t { kWeights = 1, kOffsets, kBias, kMask };
  const Dims image = call.shape(call.input());
  const Dims weights = call.shape(call.input(kWeights));
  ASSIGN_OR_RETURN(const Windows windows, WindowsOf(call, Part(weights, 2)));
  const int64_t groups = call.Int("group", 1);
  const int64_t sets = call.Int("offset_group", 1);
  if (Product(image) == 0 || groups < 1 || sets < 1 || image[1] % sets != 0 ||
      image[1] % groups != 0 || image[1] / groups != weights[1]) {
    return Invalid("group is ", groups, " and offset_group is ", sets, "; the input is ",
                   ToString(image), " and the weights are ", ToString(weights));
  }
  const int64_t axes = std::ssize(windows);
  const int64_t taps = Product(Part(weights, 2));
  Dims out;
  std::vector<float> pixel_sizes;
  for (const Window& window : windows) {
    out.push_back(window.out());
    pixel_sizes.insert(pixel_sizes.begin(), 2.0F / window.in());
  }
  RETURN_IF_ERROR(TensorType::Make(DType::kFloat32, {sets, taps, axes}).status());
  RETURN_IF_ERROR(call.CheckShape(kOffsets, Joined({{image[0], sets * taps * axes}, out})));
  RETURN_IF_ERROR(call.CheckShape(kMask, Joined({{image[0], sets * taps}, out})));

  const int64_t places = Product(out);
  const int64_t images = image[0] * sets;
  const Result offsets =
      call.Transpose(call.Reshape(call.Convert(call.input(kOffsets), DType::kFloat32),
                                  {images, taps, axes, places}),
                     {0, 3, 1, 2});
  const Result grid = call.Map(kMulAdd, {call.Slice(offsets, 3, axes - 1, axes, -1),
                                         call.Constant(Tensor::Floats({axes}, pixel_sizes)),
                                         RegularGrid(call, windows, places, taps)});
  const Dims ones(axes, 1);
  Result samples =
      call.Nested("GridSample",
                  {call.Reshape(call.input(), Joined({{images, image[1] / sets}, Part(image, 2)})),
                   call.Reshape(grid, Joined({{images, places * taps}, Part(ones, 1), {axes}}))});
  samples = call.Reshape(samples, {images, image[1] / sets, places, taps});
  if (call.has_input(kMask)) {
    const Result mask = call.Reshape(call.input(kMask), {images, 1, taps, places});
    samples = call.Map(kMul, {samples, call.Transpose(mask, {0, 1, 3, 2})});
  }

  // With a tap's channels adjacent, the samples already lie as the convolution reads them.
  samples = call.Transpose(call.Reshape(samples, {image[0], groups, weights[1], places, taps}),
                           {0, 1, 4, 2, 3});
  const Result by_tap =
      call.Transpose(call.Reshape(call.input(kWeights), {weights[0], weights[1], taps}), {0, 2, 1});
  std::vector<Result> inputs = {
      call.Reshape(samples, Joined({{image[0], image[1] * taps}, out})),
      call.Reshape(by_tap, Joined({{weights[0], taps * weights[1]}, ones}))};
  if (call.has_input(kBias)) inputs.emplace_back(call.input(kBias));
  return call.Nested("Conv", inputs, {{"group", groups}});
}

constexpr double kOutside = -1e9;

// One axis of a RoiAlign: each box is cut into bins, and each bin has evenly spaced samples.
// Its tensors are FP32, and broadcast to [boxes, bins, any, any].
class Bins {
 public:
  // `axis` is the image's: 2 for rows and 3 for columns.
  Bins(Call& call, int axis)
      : call_(call),
        size_(call.dim(call.input(), axis)),
        boxes_(call.dim(call.input(1), 0)),
        bins_(call.Int(axis == 2 ? "output_height" : "output_width", 1)),
        samples_(call.Int("sampling_ratio")) {
    const bool half_pixel =
        call.opset() >= 16 && call.String("coordinate_transformation_mode") != "output_half_pixel";
    const auto side = [&](int column) {
      const Result given = call.Convert(call.Slice(call.input(1), 1, column, 1), DType::kFloat32);
      return call.Map(kMulAdd, {call.Reshape(given, {boxes_, 1, 1, 1}),
                                call.Scalar(call.Float("spatial_scale", 1)),
                                call.Scalar(half_pixel ? -0.5 : 0)});
    };
    const Result start = side(3 - axis);
    Result length = call.Map(kSub, {side(5 - axis), start});
    if (!half_pixel) length = call.Map(kMax, {length, call.Scalar(1)});
    const Result width = call.Map(kDiv, {length, Number(bins_)});
    count_ = samples_ > 0 ? Number(samples_) : call.Map(kCeil, {width});
    step_ = call.Map(kDiv, {width, call.Map(kMax, {count_, call.Scalar(1)})});
    first_ = call.Map(
        kMulAdd, {step_, call.Scalar(0.5), call.Map(kMulAdd, {Ramp({bins_, 1, 1}), width, start})});
  }

  // The next three are for a fixed count of samples. One that reads zero lies at kOutside.
  Result Samples() {
    const Result at = Position(Ramp({samples_, 1}));
    return call_.Map(kWhere, {Counts(at), Inside(at), call_.Scalar(kOutside)});
  }
  // The pixels on either side of each sample, and their weights.
  Result Neighbours() { return call_.Map(kAdd, {call_.Map(kFloor, {Samples()}), Ramp({2})}); }
  Result NeighbourWeights() { return Weight(Position(Ramp({samples_, 1})), Neighbours()); }

  // Each pixel's share in each bin's mean: [boxes, bins, pixels]. Where the count follows the box,
  // a bin's samples are over half a pixel apart, so only a few are within a pixel of any one.
  Result Shares() {
    constexpr int64_t kNearSamples = 6;
    const Result pixels = Ramp({size_, 1});
    const Result distance = call_.Map(kSub, {call_.Map(kSub, {pixels, call_.Scalar(1)}), first_});
    const Result steps = call_.Map(kDiv, {distance, call_.Map(kMax, {step_, call_.Scalar(0.5)})});
    const Result nearest = call_.Map(kMax, {call_.Map(kFloor, {steps}), call_.Scalar(0)});
    const Result samples = call_.Map(kAdd, {nearest, Ramp({kNearSamples})});
    const Result shares = call_.Map(
        kWhere, {call_.Map(kLess, {samples, count_}),
                 call_.Map(kDiv, {Weight(Position(samples), pixels), count_}), call_.Scalar(0)});
    return call_.Reshape(call_.Reduce(shares, Reduction::kSum, {3}), {boxes_, bins_, size_});
  }

  int64_t bins() const { return bins_; }

 private:
  Result Number(int64_t value) { return call_.Scalar(static_cast<double>(value)); }
  Result Ramp(const Dims& shape) { return call_.Positions(shape, DType::kFloat32); }
  Result Position(const Result& sample) { return call_.Map(kMulAdd, {sample, step_, first_}); }
  Result Inside(const Result& at) {
    return call_.Activate(at, {Activation::Kind::kClip, 0, static_cast<float>(size_ - 1)});
  }

  // A sample up to a pixel outside the image reads the edge, and one further out reads zero.
  Result Counts(const Result& at) {
    return call_.Map(kAnd, {call_.Map(kLessOrEqual, {call_.Scalar(-1), at}),
                            call_.Map(kLessOrEqual, {at, Number(size_)})});
  }
  Result Weight(const Result& at, const Result& pixels) {
    const Result distance = call_.Map(kAbs, {call_.Map(kSub, {Inside(at), pixels})});
    const Result tent =
        call_.Activate(call_.Map(kSub, {call_.Scalar(1), distance}), {Activation::Kind::kRelu});
    return call_.Map(kWhere, {Counts(at), tent, call_.Scalar(0)});
  }

  Call& call_;
  int64_t size_;
  int64_t boxes_;
  int64_t bins_;
  int64_t samples_;  // In a bin; 0 for as many as it is wide.
  Result count_;
  Result step_;
  Result first_;
};

// These two take the image as [N, H, W, C] and the FP32 number of each box's image as
// [boxes, 1, 1, 1], and give [boxes, rows, columns, C].
Result PoolSamples(Call& call, Value image, const Result& owners, Bins& rows, Bins& columns) {
  // ONNX's maximum is over the weighted neighbours, not over the samples that they sum to.
  const bool is_max = call.String("mode") == "max";
  ASSIGN_OR_RETURN(const Value down, is_max ? rows.Neighbours() : rows.Samples());
  ASSIGN_OR_RETURN(const Value across, is_max ? columns.Neighbours() : columns.Samples());
  const int64_t boxes = call.dim(down, 0);
  const int64_t taps = call.dim(down, 2) * call.dim(down, 3);
  const Dims all = {boxes, rows.bins(), columns.bins(), taps, taps, 1};
  RETURN_IF_ERROR(TensorType::Make(DType::kFloat32, all).status());
  const auto by_row = [&](const Result& x) {
    return call.Reshape(x, {boxes, rows.bins(), 1, taps, 1, 1});
  };
  const auto by_column = [&](const Result& x) {
    return call.Reshape(x, {boxes, 1, columns.bins(), 1, taps, 1});
  };
  const auto on_grid = [&](const Result& pixels, int64_t size) {
    const double pixel = 2 / static_cast<double>(size);
    return call.Broadcast(
        call.Map(kMulAdd, {pixels, call.Scalar(pixel), call.Scalar(pixel / 2 - 1)}), all);
  };

  // The images stand one below another.
  const Dims shape = call.shape(image);
  const Result stacked = call.Reshape(image, {1, shape[0] * shape[1], shape[2], shape[3]});
  const Result lines =
      call.Map(kMulAdd, {owners, call.Scalar(static_cast<double>(shape[1])), down});
  const Result grid = call.Concat(
      {on_grid(by_column(across), shape[2]), on_grid(by_row(lines), shape[0] * shape[1])}, 5);
  const Dims by_bin = {1, Product(Part(all, 0, 3)), taps * taps};
  Result values = call.Nested(
      "GridSample",
      {call.Transpose(stacked, {0, 3, 1, 2}), call.Reshape(grid, Joined({by_bin, {2}}))},
      {{"mode", is_max ? "nearest" : "linear"}});
  if (is_max) {
    const Result weights =
        call.Map(kMul, {by_row(rows.NeighbourWeights()), by_column(columns.NeighbourWeights())});
    values = call.Map(kMul, {values, call.Reshape(weights, by_bin)});
  }
  const Result pooled = call.Reduce(values, is_max ? Reduction::kMax : Reduction::kMean, {3});
  return call.Reshape(call.Transpose(pooled, {0, 2, 3, 1}), Joined({Part(all, 0, 3), {shape[3]}}));
}

Result PoolByProducts(Call& call, Value image, const Result& owners, Bins& rows, Bins& columns) {
  const Dims shape = call.shape(image);
  ASSIGN_OR_RETURN(const Value down, rows.Shares());
  const int64_t boxes = call.dim(down, 0);
  const Result owns = call.Map(kEqual, {owners, call.Positions({shape[0], 1}, DType::kFloat32)});
  const Result lines = call.Map(
      kWhere, {owns, call.Reshape(down, {boxes, rows.bins(), 1, shape[1]}), call.Scalar(0)});
  const Result strips =
      call.Apply(MatMul{}, {call.Reshape(lines, {boxes * rows.bins(), shape[0] * shape[1]}),
                            call.Reshape(image, {shape[0] * shape[1], shape[2] * shape[3]})});
  return call.Apply(MatMul{}, {call.Reshape(columns.Shares(), {boxes, 1, columns.bins(), shape[2]}),
                               call.Reshape(strips, {boxes, rows.bins(), shape[2], shape[3]})});
}

Result RoiAlign(Call& call) {
  const Dims image = call.shape(call.input());
  if (image.size() != 4 || Product(image) == 0 || !IsFloat(call.dtype(call.input()))) {
    return Invalid("the input is ", ToString(call.graph().type(call.input())),
                   "; it must hold floats as [N, C, H, W]");
  }
  const int64_t boxes = call.elements(call.input(2));
  RETURN_IF_ERROR(call.CheckShape(1, {boxes, 4}));
  RETURN_IF_ERROR(call.guards().RequireIndices(call.input(2), image[0]));
  const bool adapts = call.Int("sampling_ratio") <= 0;
  if (adapts && call.String("mode") == "max") {
    return Unsupported("the max mode needs a sampling_ratio; export the model with one");
  }
  Bins rows(call, 2);
  Bins columns(call, 3);
  if (rows.bins() < 1 || columns.bins() < 1) {
    return Invalid("the output is ", columns.bins(), "x", rows.bins(),
                   "; each side must be at least 1");
  }
  const DType dtype = call.dtype(call.input());
  if (boxes == 0) return call.Filled(dtype, {0, image[1], rows.bins(), columns.bins()}, 0);
  const Result owners =
      call.Map(kMod, {call.Reshape(call.Convert(call.input(2), DType::kFloat32), {boxes, 1, 1, 1}),
                      call.Scalar(static_cast<double>(image[0]))});
  ASSIGN_OR_RETURN(const Value pixels, call.Transpose(call.input(), {0, 2, 3, 1}));
  const Result pooled =
      (adapts ? PoolByProducts : PoolSamples)(call, pixels, owners, rows, columns);
  return call.Convert(call.Transpose(pooled, {0, 3, 1, 2}), dtype);
}

constexpr Operator kOperators[] = {
    {"DeformConv", DeformConv, "xwx|wx", WINDOW_ATTRIBUTES "group:int offset_group:int"},
    {"GridSample", SampleGrid, "xx",
     "align_corners:int mode:linear|bilinear|nearest|cubic|bicubic "
     "padding_mode:zeros|border|reflection"},
    {"RoiAlign", RoiAlign, "xxx",
     "coordinate_transformation_mode:half_pixel|output_half_pixel mode:avg|max output_height:int "
     "output_width:int sampling_ratio:int spatial_scale:float"},
};

}  // namespace

std::span<const Operator> SamplingOperators() { return kOperators; }

}  // namespace convlane::onnx
