#include "server/models/frame_fitting.h"

#include <string_view>
#include <vector>

#include "absl/status/status_macros.h"
#include "kernels/ops/arithmetic.h"
#include "kernels/ops/frame_formulas.h"
#include "server/models/answerer.h"
#include "server/models/errors.h"
#include "server/models/ports.h"

namespace convlane::models {
namespace {

// For networks that take any size but were trained at one.
constexpr int kUsualDetectorSide = 640;
constexpr int kUsualClassifierSide = 224;

static_assert(static_cast<Fit>(settings::Frames::STRETCH) == Fit::kStretch &&
              static_cast<Fit>(settings::Frames::LETTERBOX_TOP_LEFT) == Fit::kLetterboxTopLeft &&
              static_cast<Fit>(settings::Frames::LETTERBOX_CENTRED) == Fit::kLetterboxCentred &&
              static_cast<Fit>(settings::Frames::CENTRE_CROP) == Fit::kCentreCrop);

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
  if (model.inputs().size() != 1) {
    return Invalid("the network has ", model.inputs().size(),
                   " inputs; to take frames it needs one");
  }
  const onnx::Port& input = model.inputs().front();
  const TensorSpec::Format layout = PictureLayout(input.shape);
  if (layout == TensorSpec::Format::kNone || input.must_be_constant) {
    return Invalid("the network's input is ", ToString(input.shape),
                   "; to take frames it must be NCHW or NHWC with 1 or 3 channels");
  }
  FrameFitting fitting;
  fitting.channels_last_ = layout == TensorSpec::Format::kNhwc;
  RETURN_IF_ERROR(fitting.ReadSize(input.shape, settings));
  RETURN_IF_ERROR(
      fitting.ReadLevels(settings.values.frames(), input.shape[fitting.channels_last_ ? 3 : 1]));
  return fitting;
}

absl::Status FrameFitting::ReadSize(const Dims& input, const Settings& settings) {
  const settings::Frames& spec = settings.values.frames();
  int usual = 0;
  if (settings.values.has_detect()) usual = kUsualDetectorSide;
  if (settings.values.has_classify()) usual = kUsualClassifierSide;
  const int rows = channels_last_ ? 1 : 2;
  ASSIGN_OR_RETURN(op_.height, Side("height", input[rows], spec.height(), usual));
  ASSIGN_OR_RETURN(op_.width, Side("width", input[rows + 1], spec.width(), usual));
  if ((op_.height == 0) != (op_.width == 0) || (op_.width == 0 && spec.has_fit())) {
    return Invalid("the network takes any size, so to fit frames to one, give width and height");
  }
  fit_ = op_.width == 0 ? Fit::kPad : static_cast<Fit>(spec.fit());
  crop_fraction_ = spec.crop_fraction();
  size_multiple_ = spec.size_multiple();
  RETURN_IF_ERROR(
      CheckRange("fit", spec.fit(), settings::Frames::Fit_MIN, settings::Frames::Fit_MAX));
  RETURN_IF_ERROR(CheckRange("crop_fraction", crop_fraction_, 0.1, 1));
  return CheckRange("size_multiple", size_multiple_, 1, 1024);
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

PrepareFrame FrameFitting::OpFor(const FrameFormat& frame) const {
  PrepareFrame op = op_;
  if (has_fixed_size()) return op;
  op.width = RoundUp(frame.width, size_multiple_);
  op.height = RoundUp(frame.height, size_multiple_);
  return op;
}

Placement FrameFitting::PlacementOf(const FrameFormat& frame) const {
  const PrepareFrame op = OpFor(frame);
  return Place(frame, fit_, op.width, op.height, crop_fraction_);
}

std::string FrameFitting::Describe() const {
  static constexpr std::string_view kColours[] = {"RGB", "BGR", "grey"};
  static constexpr std::string_view kFits[] = {"stretched", "letterboxed at the top left",
                                               "letterboxed in the centre",
                                               "cropped to the centre"};
  const std::string_view colour = kColours[static_cast<int>(op_.colour)];
  if (!has_fixed_size()) return absl::StrCat(colour, " at the frame's size");
  return absl::StrCat(colour, " ", op_.width, "x", op_.height, ", ", kFits[static_cast<int>(fit_)]);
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

}  // namespace convlane::models
