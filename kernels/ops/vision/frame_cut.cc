#include "kernels/ops/vision/frame_cut.h"

#include <cstddef>
#include <cstdint>

namespace convlane {
namespace {

Placement Turned(const Cut& cut, Placement placement) {
  auto& [x, y, x_per_row, y_per_column] = placement;
  const FramePoint first = cut.ToFrame({x.first_sample, y.first_sample});
  x.first_sample = static_cast<float>(first.x);
  y.first_sample = static_cast<float>(first.y);
  x_per_row = static_cast<float>(cut.down.x * y.step);
  y_per_column = static_cast<float>(cut.across.y * x.step);
  x.step = static_cast<float>(cut.across.x * x.step);
  y.step = static_cast<float>(cut.down.y * y.step);
  return placement;
}

}  // namespace

Cut Cut::Part(int left, int top, int part_width, int part_height) const {
  Cut part = *this;
  part.width = part_width;
  part.height = part_height;
  part.origin = ToFrame({static_cast<double>(left), static_cast<double>(top)});
  return part;
}

FrameFormat Cut::FormatIn(FrameFormat frame) const {
  frame.width = width;
  frame.height = height;
  return frame;
}

FrameRow Cut::RowIn(const void* data, const FrameFormat& frame, const Placement& placement) const {
  if (is_warp) return {data, frame, Turned(*this, placement)};
  const auto left = static_cast<int>(origin.x);
  const auto top = static_cast<int>(origin.y);
  if (frame.pixels == PixelFormat::kNv12) {
    return {data, FormatIn(frame), placement, {left, top, frame.height - top - height}};
  }
  const int pixel_bytes = (frame.pixels == PixelFormat::kGrey ? 1 : 3) * (frame.bits > 8 ? 2 : 1);
  const int64_t offset = int64_t{top} * frame.pitch_bytes + int64_t{left} * pixel_bytes;
  return {static_cast<const std::byte*>(data) + offset, FormatIn(frame), placement};
}

}  // namespace convlane
