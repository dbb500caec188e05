#include "server/frames/frame_fitting.h"

#include <algorithm>
#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "kernels/ops/view.h"
#include "kernels/ops/vision/frame_formulas.h"
#include "server/frames/further_inputs.h"
#include "server/request/signature.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

constexpr int kYunetSizeMultiple = 32;
// What a network that takes each frame's size is tried with.
constexpr FrameFormat kTypicalFrame = {.width = 256, .height = 256};

static_assert(static_cast<Fit>(settings::Frames::STRETCH) == Fit::kStretch &&
              static_cast<Fit>(settings::Frames::LETTERBOX_TOP_LEFT) == Fit::kLetterboxTopLeft &&
              static_cast<Fit>(settings::Frames::LETTERBOX_CENTRED) == Fit::kLetterboxCentred &&
              static_cast<Fit>(settings::Frames::CENTRE_CROP) == Fit::kCentreCrop &&
              static_cast<Fit>(settings::Frames::STRETCH_AND_CROP) == Fit::kStretchAndCrop &&
              static_cast<Fit>(settings::Frames::LETTERBOX_WARPED) == Fit::kLetterboxWarped &&
              static_cast<Fit>(settings::Frames::LETTERBOX_UNBIASED) == Fit::kLetterboxUnbiased &&
              static_cast<Fit>(settings::Frames::SHRINK) == Fit::kShrink &&
              static_cast<Fit>(settings::Frames::LEAST_SCALING) == Fit::kLeastScaling &&
              static_cast<Fit>(settings::Frames::SHORTER_SIDE) == Fit::kShorterSide &&
              static_cast<Fit>(settings::Frames::TEXT_LINE) == Fit::kTextLine);

// For networks that take any size but were trained at one. Zero for the others.
ImageSize UsualSize(const settings::Model& values) {
  if (values.frames().fit() == settings::Frames::SHRINK) return {960, 960};
  if (values.frames().fit() == settings::Frames::SHORTER_SIDE) return {1333, 800};
  if (values.frames().fit() == settings::Frames::TEXT_LINE) return {320, 48};
  if (values.has_detect()) return {640, 640};
  if (values.has_classify() || values.has_embed()) return {224, 224};
  return values.has_pose() ? ImageSize{192, 256} : ImageSize{};
}

// 0 where neither the network nor the settings decide it.
absl::StatusOr<int> Side(std::string_view field, int64_t network, int given, int usual) {
  if (network != onnx::kDynamic && given != 0 && given != network) {
    return Invalid("frames' ", field, " is ", given, ", but the network takes ", network);
  }
  const int64_t side = network != onnx::kDynamic ? network : given != 0 ? given : usual;
  RETURN_IF_ERROR(CheckRange(field, side, 0, FrameFormat::kMaxSide));
  return static_cast<int>(side);
}

}  // namespace

absl::StatusOr<FrameFitting> FrameFitting::Make(const onnx::Model& model,
                                                const Settings& settings) {
  RETURN_IF_ERROR(CheckFurtherInputs(model));
  const onnx::Port& input = model.inputs().front();
  const TensorSpec::Format layout = PictureLayout(input.shape);
  if (layout == TensorSpec::Format::kNone || input.must_be_constant) {
    return Invalid("the network's input is ", ToString(input.shape),
                   "; to take frames it must be NCHW or NHWC with 1 or 3 channels");
  }
  FrameFitting fitting;
  fitting.height_gain_ = settings.values.frames().height_gain();
  fitting.channels_last_ = layout == TensorSpec::Format::kNhwc;
  RETURN_IF_ERROR(fitting.ReadSize(input.shape, settings));
  fitting.ReadInterpolation(settings.values);
  RETURN_IF_ERROR(
      fitting.ReadLevels(settings.values.frames(), input.shape[fitting.channels_last_ ? 3 : 1]));
  return fitting;
}

absl::Status FrameFitting::ReadSize(const Dims& input, const Settings& settings) {
  const settings::Frames& spec = settings.values.frames();
  const int rows = channels_last_ ? 1 : 2;
  const bool is_open = input[rows] == onnx::kDynamic && input[rows + 1] == onnx::kDynamic;
  // OpenCV runs YuNet at each frame's own size.
  const bool keeps_size = is_open && settings.values.detect().head() == settings::Detect::YUNET &&
                          spec.width() == 0 && spec.height() == 0 &&
                          (!spec.has_fit() || spec.fit() == settings::Frames::LETTERBOX_TOP_LEFT);
  const ImageSize usual = keeps_size ? ImageSize{} : UsualSize(settings.values);
  ASSIGN_OR_RETURN(const int height, Side("height", input[rows], spec.height(), usual.height));
  ASSIGN_OR_RETURN(const int width, Side("width", input[rows + 1], spec.width(), usual.width));
  if ((height == 0) != (width == 0) || (width == 0 && spec.has_fit() && !keeps_size)) {
    return Invalid("the network takes any size, so to fit frames to one, give width and height");
  }
  RETURN_IF_ERROR(
      CheckRange("fit", spec.fit(), settings::Frames::Fit_MIN, settings::Frames::Fit_MAX));
  RETURN_IF_ERROR(CheckRange("crop_fraction", spec.crop_fraction(), 0.1, 1));
  RETURN_IF_ERROR(CheckRange("interpolation", spec.interpolation(),
                             settings::Frames::Interpolation_MIN,
                             settings::Frames::Interpolation_MAX));
  RETURN_IF_ERROR(CheckRange("size_multiple", spec.size_multiple(), 1, 1024));
  rule_ = {.fit = width == 0 ? Fit::kPad : static_cast<Fit>(spec.fit()),
           .target = {width, height},
           .crop_fraction = spec.crop_fraction(),
           .crop_rounds_down = spec.crop_rounds_down(),
           .single_gain = spec.single_gain()};
  if (keeps_size && !spec.has_size_multiple()) {
    rule_.size_multiple = kYunetSizeMultiple;
  } else if (rule_.fit == Fit::kTextLine) {
    rule_.size_multiple = input[rows + 1] == onnx::kDynamic ? spec.size_multiple() : 0;
  } else if (width == 0 || (is_open && (spec.has_size_multiple() || FollowsTheFrame(rule_.fit)))) {
    rule_.size_multiple = spec.size_multiple();
  } else if (FollowsTheFrame(rule_.fit)) {
    rule_.fit = Fit::kStretch;
  }
  return absl::OkStatus();
}

void FrameFitting::ReadInterpolation(const settings::Model& values) {
  using Spec = settings::Frames;
  using enum PrepareFrame::Interpolation;
  const bool follows_opencv = values.has_detect() || values.has_pose() ||
                              values.has_detect_text() || values.has_read_text();
  const Spec::Interpolation usual = follows_opencv ? Spec::OPENCV_LINEAR : Spec::BILINEAR;
  const Spec::Interpolation chosen =
      values.frames().has_interpolation() ? values.frames().interpolation() : usual;
  if (chosen == Spec::OPENCV_LINEAR || !resizes()) {
    op_.interpolation = Warps(rule_.fit) ? kLinearWarp : kLinear;
  } else {
    op_.interpolation = chosen == Spec::BICUBIC ? kBicubic : kBilinear;
  }
}

absl::Status FrameFitting::ReadLevels(const settings::Frames& spec, int64_t channels) {
  using Colour = PrepareFrame::Colour;
  op_.colour = spec.colour() == settings::Frames::BGR ? Colour::kBgr : Colour::kRgb;
  if (channels == 1) op_.colour = Colour::kGrey;
  op_.pad_level = spec.pad();
  RETURN_IF_ERROR(CheckRange("pad", spec.pad(), 0, 255));
  ASSIGN_OR_RETURN(const std::vector<float> mean,
                   PerChannel("mean", spec.mean(), op_.channels(), 0));
  ASSIGN_OR_RETURN(const std::vector<float> deviation,
                   PerChannel("std", spec.std(), op_.channels(), 1));
  for (int c = 0; c < op_.channels(); ++c) {
    // torchvision's 0.229 and the like are for levels from 0 to 1, and would ruin every answer.
    if (deviation[c] < 1) {
      return Invalid("std is ", deviation[c],
                     "; it must be at least 1, as mean and std count levels from 0 to 255");
    }
    op_.scale[c] = 1 / deviation[c];
    op_.bias[c] = -mean[c] / deviation[c];
  }
  return absl::OkStatus();
}

PrepareFrame FrameFitting::WithSize(ImageSize size) const {
  PrepareFrame op = op_;
  op.width = size.width;
  op.height = size.height;
  return op;
}

PrepareFrame FrameFitting::TypicalOp() const {
  return WithSize(FollowsTheFrame(rule_.fit) ? InputSize(kTypicalFrame, rule_) : rule_.target);
}

bool FrameFitting::IsTypical(const PrepareFrame& op) const {
  const PrepareFrame typical = TypicalOp();
  return op.width == typical.width && op.height == typical.height;
}

PrepareFrame FrameFitting::OpFor(std::span<const FrameFormat> frames) const {
  ImageSize shared;
  for (const FrameFormat& frame : frames) {
    // Ultralytics trims the padding only of frames that are all of one size.
    if (!FollowsTheFrame(rule_.fit) &&
        (frame.width != frames[0].width || frame.height != frames[0].height)) {
      return TypicalOp();
    }
    const ImageSize own = InputSize(frame, rule_);
    shared = {std::max(shared.width, own.width), std::max(shared.height, own.height)};
  }
  return WithSize(shared);
}

Placement FrameFitting::PlacementOf(const FrameFormat& frame, const PrepareFrame& op) const {
  Placement placement = Place(frame, rule_, {op.width, op.height});
  const bool is_letterbox = rule_.fit == Fit::kLetterboxTopLeft;
  if (height_gain_ && is_letterbox) placement.x.to_frame = placement.y.to_frame;
  return placement;
}

std::string FrameFitting::Describe() const {
  static constexpr std::string_view kColours[] = {"RGB", "BGR", "grey"};
  static constexpr std::string_view kFits[] = {"stretched",
                                               "letterboxed at the top left",
                                               "letterboxed in the centre",
                                               "cropped to the centre",
                                               "stretched and cropped",
                                               "letterboxed by a warp",
                                               "letterboxed by an unbiased warp",
                                               "shrunk if larger",
                                               "scaled as little as reaches either side",
                                               "scaled by its shorter side",
                                               "scaled to that height and padded"};
  static constexpr std::string_view kInterpolations[] = {"", "", ", antialiased bilinear",
                                                         ", antialiased bicubic"};
  const std::string_view colour = kColours[static_cast<int>(op_.colour)];
  if (!resizes()) return absl::StrCat(colour, " at the frame's size");
  std::string_view bound = rule_.size_multiple > 0 ? " up to " : " ";
  if (rule_.fit > Fit::kShrink && rule_.size_multiple > 0) bound = " by ";
  return absl::StrCat(colour, bound, rule_.target.width, "x", rule_.target.height, ", ",
                      kFits[static_cast<int>(rule_.fit)],
                      kInterpolations[static_cast<int>(op_.interpolation)]);
}

absl::StatusOr<Tensor> FrameFitting::TestInput(const PrepareFrame& op, DType dtype,
                                               int64_t frames) const {
  const int64_t channels = op.channels();
  ASSIGN_OR_RETURN(
      const TensorType type,
      TensorType::Make(dtype, channels_last_ ? Dims{frames, op.height, op.width, channels}
                                             : Dims{frames, channels, op.height, op.width}));
  View view = View::Dense(type);
  if (channels_last_) view = view.Transposed(Dims{0, 3, 1, 2});
  const Dims& to = view.strides;
  Tensor input(type);
  VisitDType(dtype, [&]<class T>(T) {
    for (int64_t row = 0; row < frames * op.height; ++row) {
      const int64_t y = row % op.height;
      T* values = &input.mutable_values<T>()[row / op.height * to[0] + y * to[2]];
      for (int64_t x = 0; x < op.width; ++x) {
        // Two ramps and a chequerboard.
        const Pixel rgb = {static_cast<float>(x * 255) / op.width,
                           static_cast<float>(y * 255) / op.height,
                           (x / 32 + y / 32) % 2 == 0 ? 64.0F : 192.0F};
        const Pixel pixel = Normalised(op, rgb, 1);
        for (int c = 0; c < channels; ++c) values[c * to[1] + x * to[3]] = static_cast<T>(pixel[c]);
      }
    }
  });
  return input;
}

absl::StatusOr<graph::Value> AddPreparedFrames(graph::Graph& graph, graph::Value table,
                                               const PrepareFrame& prepare, DType dtype,
                                               bool channels_last) {
  ASSIGN_OR_RETURN(graph::Value input,
                   graph.Apply(prepare, {table}, IsFloat(dtype) ? dtype : DType::kFloat32));
  ASSIGN_OR_RETURN(input, graph.Converted(input, dtype));
  return channels_last ? graph.Transposed(input, {0, 2, 3, 1}) : input;
}

}  // namespace convlane::models
