#include "server/streams/directions.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "server/frames/frame_input.h"
#include "server/request/objects.h"
#include "server/request/parameters.h"
#include "server/request/tensors.h"
#include "text/quoted.h"

namespace convlane::streams {
namespace {

using models::ParameterReader;

constexpr std::string_view kPacketInput = "packet";
constexpr size_t kMaxPacketBytes = size_t{32} << 20;
constexpr std::string_view kOfPackets[] = {"codec", "low_delay", "rotation", "lost"};
constexpr std::string_view kOfPictures[] = {"time_us", "max_fps", "track"};
constexpr std::string_view kOfRawFrames[] = {"format", "width", "bits"};

bool HasOnly(const models::Request& request, std::string_view input) {
  return request.inputs.size() == 1 && request.inputs[0].name == input;
}

// The network's own input may have that name too.
bool IsPacket(const models::Model& model, const models::Request& request) {
  return HasOnly(request, kPacketInput) &&
         models::FindOutput(model.tensors().inputs, kPacketInput) == nullptr;
}

absl::Status Refuse(const models::Request& request, std::span<const std::string_view> names,
                    std::string_view they_are_for) {
  for (const std::string_view name : names) {
    if (!request.parameters.contains(name)) continue;
    return Invalid("parameter ", name, " does not apply to this request: it is for ", they_are_for);
  }
  return absl::OkStatus();
}

void Erase(models::Request& request, std::span<const std::string_view> names) {
  for (const std::string_view name : names) request.parameters.erase(std::string(name));
}

absl::Status TakePacket(const models::Model& model, models::Request& request, Directions& to) {
  if (model.frames() == nullptr) {
    return Invalid("model ", Quoted(model.name()),
                   " takes only its own tensors; for video it needs settings that take frames");
  }
  const models::WireTensor& input = request.inputs[0];
  if (input.datatype != "UINT8" || input.shape.size() != 1) {
    return Invalid("the packet is ", Quoted(input.datatype), " ", ToString(input.shape),
                   "; it must be UINT8 [bytes]");
  }
  RETURN_IF_ERROR(models::CheckedType(input, DType::kUint8).status());
  RETURN_IF_ERROR(CheckRange("the packet's size", input.data.size(), 1U, kMaxPacketBytes));
  RETURN_IF_ERROR(Refuse(request, kOfRawFrames, "a frame of raw pixels"));

  ParameterReader parameters(request.parameters);
  ASSIGN_OR_RETURN(const int codec, parameters.Choice("codec", {"h264", "h265"}, -1));
  if (codec >= 0) to.codec = static_cast<video::Codec>(codec);
  ASSIGN_OR_RETURN(to.has_low_delay, parameters.Flag("low_delay"));
  if (to.has_low_delay && !to.codec)
    return Invalid("parameter low_delay needs the parameter codec");
  ASSIGN_OR_RETURN(to.quarter_turns, parameters.Choice("rotation", {"0", "90", "180", "270"}, 0));
  ASSIGN_OR_RETURN(to.follows_loss, parameters.Flag("lost"));
  Erase(request, kOfPackets);
  to.packet = input.data;
  request.inputs.clear();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Directions> TakeDirections(const models::Model& model, models::Request& request) {
  Directions directions;
  if (IsPacket(model, request)) {
    RETURN_IF_ERROR(TakePacket(model, request, directions));
  } else {
    RETURN_IF_ERROR(Refuse(request, kOfPackets, "a video packet"));
    if (!HasOnly(request, models::kFrameInput) || model.frames() == nullptr) {
      RETURN_IF_ERROR(Refuse(request, kOfPictures, "a frame or a video packet"));
      return directions;
    }
  }

  ParameterReader parameters(request.parameters);
  // As text, since a double would round it.
  if (const std::optional<std::string> time = parameters.Text("time_us");
      time && !absl::SimpleAtoi(*time, &directions.time_us.emplace())) {
    return Invalid("parameter time_us is ", Quoted(*time), "; it must be an integer");
  }
  ASSIGN_OR_RETURN(directions.max_fps, parameters.Number("max_fps", 1e-6, 1e6, 0));
  if (directions.max_fps > 0 && !directions.time_us) {
    return Invalid("parameter max_fps needs the parameter time_us");
  }
  ASSIGN_OR_RETURN(directions.tracks, parameters.Flag("track"));
  if (directions.tracks && !model.frames()->score_threshold) {
    return Invalid("parameter track does not apply to this request: it is for a detector");
  }
  Erase(request, kOfPictures);
  if (directions.packet || directions.tracks) {
    ASSIGN_OR_RETURN(directions.is_live, parameters.Flag("newest_wins"));
    request.parameters.erase("newest_wins");
  }
  return directions;
}

absl::Status RefuseDirections(const models::Model& model, const models::Request& request) {
  if (IsPacket(model, request)) {
    return Invalid("a video packet needs those before it, so send it on ModelStreamInfer");
  }
  return Refuse(request, kOfPictures, "a stream, which is a call of ModelStreamInfer");
}

absl::Status PutFrame(video::Pixels pixels, models::Request& request) {
  const FrameFormat& format = pixels.format;
  Dims shape = {format.height, format.width, 3};
  if (format.pixels == PixelFormat::kNv12) {
    shape = {format.height / 2 * 3, format.width};
    request.parameters["format"] = "nv12";
    // The client's own, if it gave them, stay.
    request.parameters.emplace("matrix", format.matrix == YuvMatrix::kBt709 ? "bt709" : "bt601");
    request.parameters.emplace("range", format.full_range ? "full" : "unclamped");
  } else {
    static constexpr std::string_view kColours[] = {"matrix", "range"};
    RETURN_IF_ERROR(Refuse(request, kColours, "8-bit 4:2:0 video"));
  }
  request.inputs = {{std::string(models::kFrameInput), "UINT8", shape, std::move(pixels.data)}};
  return absl::OkStatus();
}

}  // namespace convlane::streams
