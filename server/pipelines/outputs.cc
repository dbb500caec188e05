#include "server/pipelines/outputs.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "server/request/objects.h"
#include "text/quoted.h"

namespace convlane::pipelines {
namespace {

using models::FindOutput;
using models::ValuesOf;
using models::WireTensor;

// The same for every frame.
bool IsOfTheModel(std::string_view task, std::string_view output) {
  return task == "segment" && output == "labels";
}

// Otherwise the output lists objects or frames along its first axis, with or without a batch.
bool GainsBatchAxis(std::string_view task, std::string_view output) {
  return !FindsObjects(task) && task != "read_text" && task != "outputs" &&
         !IsOfTheModel(task, output);
}

void MovePoints(const Cut& cut, WireTensor& output) {
  std::vector<float> values = ValuesOf<float>(output);
  for (size_t at = 0; at < values.size(); at += output.shape.back()) {
    const FramePoint moved = cut.ToFrame({values[at], values[at + 1]});
    values[at] = static_cast<float>(moved.x);
    values[at + 1] = static_cast<float>(moved.y);
  }
  models::SetValues(output, values);
}

// One that the cut turns becomes the rectangle around it.
void MoveRectangles(const Cut& cut, WireTensor& output) {
  std::vector<float> values = ValuesOf<float>(output);
  for (size_t at = 0; at < values.size(); at += 4) {
    const auto corner = [&](int x, int y) { return cut.ToFrame({values[at + x], values[at + y]}); };
    const std::array corners = {corner(0, 1), corner(2, 1), corner(2, 3), corner(0, 3)};
    const auto [left, right] = std::ranges::minmax(corners, {}, &FramePoint::x);
    const auto [top, bottom] = std::ranges::minmax(corners, {}, &FramePoint::y);
    for (size_t i = at; const double edge : {left.x, top.y, right.x, bottom.y}) {
      values[i++] = static_cast<float>(edge);
    }
  }
  models::SetValues(output, values);
}

// Of a map of [1, rows, columns, ...], with zeros below it and on its right.
void Pad(WireTensor& map, int64_t rows, int64_t columns) {
  const std::string_view data = map.data.Flatten();
  const int64_t pixel_bytes = std::ssize(data) / (map.shape[1] * map.shape[2]);
  const int64_t row_bytes = map.shape[2] * pixel_bytes;
  std::string padded(rows * columns * pixel_bytes, '\0');
  for (int64_t row = 0; row < map.shape[1]; ++row) {
    data.copy(&padded[row * columns * pixel_bytes], row_bytes, row * row_bytes);
  }
  map.data = std::move(padded);
  map.shape[1] = rows;
  map.shape[2] = columns;
}

absl::Status PadMaps(std::string_view name, std::span<Outputs> answers,
                     const models::Reserve& reserve) {
  int64_t rows = 0;
  int64_t columns = 0;
  for (Outputs& answer : answers) {
    const Dims shape = FindOutput(answer, name)->shape;
    rows = std::max(rows, shape[1]);
    columns = std::max(columns, shape[2]);
    answer.push_back(models::ToWire(std::string(kMapSizes), DType::kInt32, {1, 2},
                                    std::vector<int32_t>(&shape[1], &shape[1] + 2)));
  }
  for (Outputs& answer : answers) {
    WireTensor& map = *FindOutput(answer, name);
    const int64_t pixels = map.shape[1] * map.shape[2];
    if (pixels == rows * columns) continue;
    RETURN_IF_ERROR(reserve(std::ssize(map.data) / pixels * (rows * columns - pixels)));
    Pad(map, rows, columns);
  }
  return absl::OkStatus();
}

}  // namespace

bool FindsObjects(std::string_view task) { return task == "detect" || task == "detect_text"; }

std::string_view MapNameOf(std::string_view task) {
  return task == "segment" ? "class_map"
         : task == "dense" ? "values"
         : task == "image" ? "image"
                           : "";
}

std::vector<models::TensorSpec> BatchSpecs(std::string_view task,
                                           std::vector<models::TensorSpec> specs) {
  for (models::TensorSpec& spec : specs) {
    if (GainsBatchAxis(task, spec.name) || spec.shape.empty()) {
      spec.shape.insert(spec.shape.begin(), 1);
    }
    spec.shape[0] = -1;
  }
  if (!MapNameOf(task).empty()) specs.push_back({std::string(kMapSizes), "INT32", {-1, 2}});
  return specs;
}

void DropBatchAxis(std::string_view task, Outputs& answer) {
  for (WireTensor& output : answer) {
    if (GainsBatchAxis(task, output.name)) output.shape.erase(output.shape.begin());
  }
}

void MoveToFrame(std::string_view task, const Cut& cut, Outputs& answer) {
  if (task == "outputs") return;  // The network's own may have any name.
  for (WireTensor& output : answer) {
    const std::string& name = output.name;
    if (name == "keypoints" || name == "corners") MovePoints(cut, output);
    if (name == "boxes" || name == "mask_regions" || name == "region") MoveRectangles(cut, output);
  }
}

void UnifyMapTypes(std::string_view task, std::span<Outputs> answers) {
  const auto map_of = [&](Outputs& answer) { return FindOutput(answer, MapNameOf(task)); };
  const auto is_wide = [&](Outputs& answer) { return map_of(answer)->datatype == "INT32"; };
  if (std::ranges::none_of(answers, is_wide)) return;
  for (Outputs& answer : answers) {
    if (is_wide(answer)) continue;
    WireTensor& map = *map_of(answer);
    const std::vector<uint8_t> classes = ValuesOf<uint8_t>(map);
    models::SetValues(map, std::vector<int32_t>(classes.begin(), classes.end()));
    map.datatype = "INT32";
  }
}

absl::StatusOr<Outputs> Join(std::string_view task, const std::vector<models::TensorSpec>& specs,
                             std::span<Outputs> answers, const models::Reserve& reserve) {
  Outputs joined;
  if (answers.empty()) {
    for (models::TensorSpec& spec : BatchSpecs(task, specs)) {
      std::ranges::replace(spec.shape, -1, 0);
      joined.push_back({std::move(spec.name), std::move(spec.datatype), std::move(spec.shape)});
    }
    return joined;
  }
  if (const std::string_view map = MapNameOf(task); !map.empty()) {
    UnifyMapTypes(task, answers);
    RETURN_IF_ERROR(PadMaps(map, answers, reserve));
  }
  joined = std::move(answers.front());
  for (Outputs& answer : answers.subspan(1)) {
    for (size_t i = 0; i < joined.size(); ++i) {
      WireTensor& all = joined[i];
      if (IsOfTheModel(task, all.name)) continue;
      const Dims& shape = answer[i].shape;
      if (shape.empty() ||
          !std::ranges::equal(std::span(shape).subspan(1), std::span(all.shape).subspan(1))) {
        return Invalid("output ", Quoted(all.name), " is ", ToString(shape),
                       " for one part of the ",
                       "frame and cannot be joined to the others; frames { width height } gives ",
                       "them all one size");
      }
      all.shape[0] += shape[0];
      all.data.Append(std::move(answer[i].data));
    }
  }
  return joined;
}

}  // namespace convlane::pipelines
