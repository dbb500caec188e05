#include "client/command/overlay.h"

#include <array>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/draw/canvas.h"
#include "media/picture/picture.h"

namespace convlane::command {
namespace {

// The limbs of COCO's 17 keypoints: nose, eyes, ears, shoulders, elbows, wrists, hips, knees and
// ankles, left before right.
constexpr size_t kBodyKeypoints = 17;
constexpr auto kLimbs = std::to_array<std::array<int, 2>>({{0, 1},
                                                           {0, 2},
                                                           {1, 3},
                                                           {2, 4},
                                                           {5, 6},
                                                           {5, 7},
                                                           {7, 9},
                                                           {6, 8},
                                                           {8, 10},
                                                           {5, 11},
                                                           {6, 12},
                                                           {11, 12},
                                                           {11, 13},
                                                           {13, 15},
                                                           {12, 14},
                                                           {14, 16}});

void DrawKeypoints(const std::vector<std::vector<float>>& points, Colour colour, Canvas& canvas) {
  const auto join = [&](size_t from, size_t to, float thickness, Colour ink) {
    for (const size_t end : {from, to}) {
      if (points[end].size() > 2 && points[end][2] < 0.5F) return;  // Not visible.
    }
    canvas.Line({points[from][0], points[from][1]}, {points[to][0], points[to][1]}, thickness, ink);
  };
  if (points.size() == kBodyKeypoints) {
    for (const auto [from, to] : kLimbs) join(from, to, canvas.line_width(), colour);
  }
  for (size_t i = 0; i < points.size(); ++i) join(i, i, 3 * canvas.line_width(), ColourOfClass(i));
}

absl::StatusOr<Tensor> NewRgb(int64_t height, int64_t width) {
  ASSIGN_OR_RETURN(const TensorType type, TensorType::Make(DType::kUint8, {height, width, 3}));
  return Tensor(type);
}

// For each pixel of a side, the cell that holds its centre, or -1 outside `begin` to `end`.
std::vector<int64_t> CellsAlong(int pixels, double begin, double end, int64_t cells) {
  std::vector<int64_t> cell_of(pixels, -1);
  for (int pixel = 0; pixel < pixels; ++pixel) {
    const double cell = (pixel + 0.5 - begin) * static_cast<double>(cells) / (end - begin);
    if (cell >= 0 && cell < static_cast<double>(cells)) cell_of[pixel] = static_cast<int64_t>(cell);
  }
  return cell_of;
}

void DrawFindings(std::span<const client::Finding> findings, const Tensor& rgb) {
  Canvas canvas(rgb);
  for (const client::Finding& finding : findings) {
    const Colour colour = ColourOfClass(finding.class_id);
    if (const auto& box = finding.box) {
      canvas.Box({(*box)[0], (*box)[1]}, {(*box)[2], (*box)[3]}, colour);
    }
    DrawKeypoints(finding.keypoints, colour, canvas);
  }
  // The best label last, and so on top.
  for (size_t i = findings.size(); i-- > 0;) {
    const client::Finding& finding = findings[i];
    const Point corner = finding.box ? Point{(*finding.box)[0] - canvas.line_width() / 2,
                                             (*finding.box)[1] - canvas.label_height()}
                                     : Point{0, i * canvas.label_height()};
    canvas.Label(corner, absl::StrFormat("%s %.2f", finding.label, finding.score),
                 ColourOfClass(finding.class_id));
  }
}

void DrawClassMap(const client::ClassMap& map, const Tensor& rgb) {
  const Dims& shape = map.classes.shape();
  const int64_t columns = shape.back();
  const auto [left, top, right, bottom] = map.region;
  Canvas canvas(rgb);
  const std::vector<int64_t> row_of =
      CellsAlong(canvas.height(), top, bottom, shape[shape.size() - 2]);
  const std::vector<int64_t> column_of = CellsAlong(canvas.width(), left, right, columns);
  const std::vector<int64_t> classes = map.classes.ToInts();
  int64_t coloured = 0;
  Colour colour{};
  for (int y = 0; y < canvas.height(); ++y) {
    for (int x = 0; x < canvas.width(); ++x) {
      if (row_of[y] < 0 || column_of[x] < 0) continue;
      const int64_t class_id = classes[row_of[y] * columns + column_of[x]];
      if (class_id == 0) continue;
      if (std::exchange(coloured, class_id) != class_id) colour = ColourOfClass(class_id);
      canvas.Blend(x, y, colour, 0.5F);
    }
  }
}

}  // namespace

absl::StatusOr<Tensor> FrameAsRgb(const client::InferRequest& request) {
  ASSIGN_OR_RETURN(const Tensor frame, request.inputs.front().ToTensor());
  Dims shape = frame.shape();
  if (shape.size() == 1) {
    ASSIGN_OR_RETURN(const PictureInfo info, ReadPictureInfo(frame.bytes()));
    ASSIGN_OR_RETURN(Tensor rgb, NewRgb(info.height, info.width));
    RETURN_IF_ERROR(DecodePictureToRgb(frame.bytes(), rgb.mutable_bytes()));
    return rgb;
  }
  const auto is_format = [&](std::string name) {
    const auto format = request.parameters.find("format");
    return format != request.parameters.end() &&
           format->second == client::Parameters::mapped_type(std::move(name));
  };
  if (shape.size() == 4 && shape[0] == 1) shape.erase(shape.begin());
  if (shape.size() == 2) shape.push_back(1);
  if (frame.dtype() != DType::kUint8 || shape.size() != 3 || is_format("nv12")) {
    return absl::InvalidArgumentError(absl::StrCat(
        "results are drawn only on a picture, or on one UINT8 frame of RGB, BGR or grey; this is ",
        is_format("nv12") ? "NV12" : ToString(frame.type())));
  }
  ASSIGN_OR_RETURN(Tensor rgb, NewRgb(shape[0], shape[1]));
  const int64_t channels = shape[2];
  const bool bgr = is_format("bgr");
  const std::array order = {(bgr ? 2 : 0) % channels, 1 % channels, (bgr ? 0 : 2) % channels};
  const std::span source = frame.values<uint8_t>();
  uint8_t* target = rgb.mutable_values<uint8_t>().data();
  for (size_t pixel = 0; pixel < source.size(); pixel += channels) {
    for (const int64_t channel : order) *target++ = source[pixel + channel];
  }
  return rgb;
}

absl::Status DrawAnswers(const client::Answers& answers, const Tensor& rgb) {
  for (const client::Answer& answer : answers) {
    if (const auto* found = std::get_if<client::Findings>(&answer)) DrawFindings(found->list, rgb);
    if (const auto* map = std::get_if<client::ClassMap>(&answer)) DrawClassMap(*map, rgb);
  }
  return absl::OkStatus();
}

}  // namespace convlane::command
