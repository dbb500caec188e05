#include "server/frames/frame_input.h"

#include <span>
#include <utility>

#include "absl/status/status_macros.h"
#include "media/picture/picture.h"
#include "server/request/tensors.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

constexpr int kMaxSide = FrameFormat::kMaxSide;

absl::Status CheckSides(int64_t width, int64_t height) {
  RETURN_IF_ERROR(CheckRange("the frame's width", width, 1, kMaxSide));
  return CheckRange("the frame's height", height, 1, kMaxSide);
}

absl::Status CheckCount(int64_t count, int max_frames) {
  return CheckRange("the number of frames", count, 1, max_frames);
}

absl::StatusOr<Frame> EncodedFrame(absl::Cord file) {
  ASSIGN_OR_RETURN(const PictureInfo info,
                   ReadPictureInfo(std::as_bytes(std::span(file.Flatten()))));
  RETURN_IF_ERROR(CheckSides(info.width, info.height));
  const FrameFormat format{.width = info.width,
                           .height = info.height,
                           .pitch_bytes = info.width * info.channels * SizeOf(info.dtype),
                           .pixels = info.channels == 1 ? PixelFormat::kGrey : PixelFormat::kRgb,
                           .bits = static_cast<uint8_t>(8 * SizeOf(info.dtype))};
  return Frame{format, std::move(file), true, DecodingBytes(info)};
}

absl::StatusOr<Frames> EncodedFrames(const WireTensor& input, int max_frames) {
  // Triton's clients give a batch of strings the shape [N, 1].
  const Dims& shape = input.shape;
  if (shape.size() > 2 || (shape.size() == 2 && shape[1] != 1)) {
    return Invalid("a BYTES frame has the shape ", ToString(shape), "; it must be [files]");
  }
  const int64_t count = shape.empty() ? 1 : shape[0];
  RETURN_IF_ERROR(CheckCount(count, max_frames));
  ASSIGN_OR_RETURN(std::vector<absl::Cord> files, SplitBytes(input, count));
  Frames frames{.has_batch_axis = !shape.empty()};
  for (absl::Cord& file : files) {
    absl::StatusOr<Frame> frame = EncodedFrame(std::move(file));
    if (!frame.ok() && count == 1) return frame.status();
    if (!frame.ok()) return About(absl::StrCat("frame ", frames.list.size()), frame.status());
    frames.list.push_back(*std::move(frame));
  }
  return frames;
}

absl::Status ReadNv12(ParameterReader& parameters, DType dtype, FrameFormat& format) {
  if (dtype != DType::kUint8 || format.height % 3 != 0 || format.width % 2 != 0) {
    return Invalid("an NV12 frame is ", ToString(dtype), " with ", format.height, " rows of ",
                   format.width,
                   " pixels; it must be UINT8 [height * 3 / 2, pitch], with even sides");
  }
  format.height = format.height / 3 * 2;
  // A wrong guess would shift every colour a little, and nobody would notice.
  ASSIGN_OR_RETURN(const int matrix, parameters.Choice("matrix", {"bt601", "bt709"}, -1));
  ASSIGN_OR_RETURN(const int range,
                   parameters.Choice("range", {"limited", "full", "unclamped"}, -1));
  if (matrix < 0 || range < 0) {
    return Invalid(
        "an NV12 frame needs the parameters matrix (bt601 or bt709) and range (limited or full)");
  }
  format.matrix = static_cast<YuvMatrix>(matrix);
  format.full_range = range == 1;
  format.keeps_footroom = range == 2;
  return absl::OkStatus();
}

// `shape` is [rows, columns, channels], or [rows, samples] for any format.
absl::StatusOr<FrameFormat> RawFormat(std::span<const int64_t> shape, DType dtype,
                                      ParameterReader& parameters) {
  const int64_t last = shape.size() == 3 ? shape[2] : 1;
  const PixelFormat likeliest = last == 1 ? PixelFormat::kGrey : PixelFormat::kRgb;
  ASSIGN_OR_RETURN(const int named, parameters.Choice("format", {"rgb", "bgr", "grey", "nv12"},
                                                      static_cast<int>(likeliest)));
  const auto pixels = static_cast<PixelFormat>(named);
  const int channels = pixels == PixelFormat::kRgb || pixels == PixelFormat::kBgr ? 3 : 1;
  const bool is_padded_rows = shape.size() == 2 && parameters.Has("width");
  if (last != channels && !is_padded_rows) {
    return Invalid("the frame has the shape ", ToString(Dims(shape.begin(), shape.end())),
                   "; it must be [height, width, ", channels, "]",
                   parameters.Has("format") ? " in that format" : " or [height, width]");
  }
  const int64_t samples = shape[1] * last;
  RETURN_IF_ERROR(
      CheckSides(samples / channels, pixels == PixelFormat::kNv12 ? shape[0] * 2 / 3 : shape[0]));

  FrameFormat format{.height = static_cast<int>(shape[0]),
                     .pitch_bytes = static_cast<int>(samples * SizeOf(dtype)),
                     .pixels = pixels,
                     .bits = static_cast<uint8_t>(8 * SizeOf(dtype))};
  const auto stored = static_cast<int>(samples / channels);
  ASSIGN_OR_RETURN(format.width, parameters.Integer("width", 1, stored, stored));
  if (pixels == PixelFormat::kNv12) {
    RETURN_IF_ERROR(ReadNv12(parameters, dtype, format));
  }
  return format;
}

absl::StatusOr<Frames> RawFrames(const WireTensor& input, const TensorType& type,
                                 ParameterReader& parameters, int max_frames) {
  if (type.rank() < 2 || type.rank() > 4) {
    return Invalid("the frame has the shape ", ToString(type.shape()),
                   "; it must be [height, width, channels], with or without a batch axis");
  }
  Frames frames{.has_batch_axis = type.rank() == 4};
  const int64_t count = frames.has_batch_axis ? type.dim(0) : 1;
  RETURN_IF_ERROR(CheckCount(count, max_frames));
  const auto shape = std::span(type.shape()).subspan(frames.has_batch_axis ? 1 : 0);
  ASSIGN_OR_RETURN(const FrameFormat format, RawFormat(shape, type.dtype(), parameters));
  for (int64_t i = 0; i < count; ++i) {
    frames.list.push_back({format, input.data.Subcord(i * format.bytes(), format.bytes())});
  }
  return frames;
}

absl::StatusOr<Frames> FramesOf(const WireTensor& input, ParameterReader& parameters,
                                int max_frames) {
  if (input.datatype == kBytes) return EncodedFrames(input, max_frames);
  if (input.datatype != "UINT8" && input.datatype != "UINT16") {
    return Invalid("the frame has the datatype ", Quoted(input.datatype),
                   "; it must be UINT8, UINT16, or BYTES for picture files");
  }
  const DType dtype = input.datatype == "UINT8" ? DType::kUint8 : DType::kUint16;
  ASSIGN_OR_RETURN(const TensorType type, CheckedType(input, dtype));
  if (type.rank() != 1 || dtype != DType::kUint8) {
    return RawFrames(input, type, parameters, max_frames);
  }
  ASSIGN_OR_RETURN(Frame file, EncodedFrame(input.data));
  return Frames{.list = {std::move(file)}};
}

}  // namespace

absl::StatusOr<Frames> ReadFrames(const WireTensor& input, ParameterReader& parameters,
                                  int max_frames) {
  ASSIGN_OR_RETURN(Frames frames, FramesOf(input, parameters, max_frames));
  for (Frame& frame : frames.list) {
    if (frame.format.bits == 8) continue;
    ASSIGN_OR_RETURN(frame.format.bits, parameters.Integer("bits", 9, 16, 16));
  }
  return frames;
}

std::vector<ParameterUse> FrameParameters() {
  constexpr std::string_view kNv12 =
      "an NV12 frame, which also needs the parameter format set to nv12";
  return {{"format", "a frame of raw pixels; a picture file states its own"},
          {"width", "a frame of raw pixels whose rows are padded"},
          {"bits", "a frame of 16-bit samples"},
          {"matrix", kNv12},
          {"range", kNv12}};
}

}  // namespace convlane::models
