// Heads with separate outputs for each stride.

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "server/answers/detect/layouts.h"
#include "text/quoted.h"

namespace convlane::models {
namespace {

using Spec = settings::Detect;

// The indices of each stride's outputs, in the order of the head's channels.
using Parts = std::vector<std::vector<int>>;

// An output may lack its batch axis.
onnx::Result Join(const Parts& parts, onnx::Builder& builder, DetectorHead::Outputs outputs) {
  std::vector<onnx::Result> strides;
  for (const std::vector<int>& indices : parts) {
    std::vector<onnx::Result> pieces;
    for (const int index : indices) {
      Dims shape = builder.shape(outputs[index]);
      if (shape.size() == 2) shape.insert(shape.begin(), 1);
      pieces.push_back(builder.Reshape(builder.Convert(outputs[index], DType::kFloat32), shape));
    }
    strides.push_back(builder.Concat(pieces, 2));
  }
  return builder.Concat(strides, 1);
}

absl::Status CheckClasses(const Settings& settings, Tensor scores) {
  if (scores.type().rank() == 2) scores = scores.Reshaped(onnx::Joined({{1}, scores.shape()}));
  const HeadValues values(scores, /*channels_first=*/false);
  RETURN_IF_ERROR(CheckScores(values, {.scores_at = 0, .classes = values.channels()}));
  return CheckLabelCount(settings.labels, values.channels());
}

// Each stride has an output named PREFIX + stride for each prefix. Returns the first stride's.
absl::StatusOr<std::vector<Tensor>> ReadNamedOutputs(const Spec& spec, const Trial& trial,
                                                     std::span<const std::string_view> prefixes,
                                                     DetectorHead& head) {
  int64_t anchors = 0;
  for (size_t i = 0; i < trial.names.size(); ++i) {
    const Dims& shape = trial.outputs[i].shape();
    if (trial.names[i].starts_with(prefixes[0]) && shape.size() == 3) anchors += shape[1];
  }
  if (anchors == 0) return Invalid("no output is named like ", prefixes[0], "8");
  RETURN_IF_ERROR(FitGrids(spec, trial.prepare, anchors, head.op));

  Parts parts;
  std::vector<Tensor> first;
  for (const Detect::Grid& grid : std::span(head.op.grids).first(head.op.grid_count)) {
    std::vector<int>& indices = parts.emplace_back();
    for (const std::string_view prefix : prefixes) {
      const std::string name = absl::StrCat(prefix, grid.stride);
      const auto index = std::ranges::find(trial.names, name) - trial.names.begin();
      if (index == std::ssize(trial.names)) return Invalid("no output is named ", name);
      if (parts.size() == 1) first.push_back(trial.outputs[index]);
      const Dims& shape = trial.outputs[index].shape();
      if (shape.size() != 3 || shape[1] != int64_t{grid.rows} * grid.columns ||
          shape[2] != first[indices.size()].shape()[2]) {
        return Invalid(name, " must be [N, ", grid.rows * grid.columns,
                       ", channels], with the channels of the other strides");
      }
      indices.push_back(static_cast<int>(index));
    }
  }
  head.assemble = [parts](onnx::Builder& builder, const PrepareFrame&,
                          DetectorHead::Outputs outputs) { return Join(parts, builder, outputs); };
  return first;
}

int ChannelsOf(const Tensor& output) { return static_cast<int>(output.shape().back()); }

// SCRFD measures a box's sides and its keypoints in strides from the corner of an anchor's cell.
struct ScrfdAssembly {
  onnx::Result operator()(onnx::Builder& builder, const PrepareFrame& input,
                          DetectorHead::Outputs outputs) const {
    ASSIGN_OR_RETURN(const graph::Value distances, Join(parts, builder, outputs));
    std::vector<float> scales;
    std::vector<float> offsets;
    for (const int stride : strides) {
      const Detect::Grid grid = GridOf(stride, input);
      for (int anchor = 0; anchor < grid.rows * grid.columns * anchors_per_cell; ++anchor) {
        const int column = anchor / anchors_per_cell % grid.columns;
        const int row = anchor / anchors_per_cell / grid.columns;
        const auto step = static_cast<float>(stride);
        const float x = static_cast<float>(column) * step;
        const float y = static_cast<float>(row) * step;
        scales.insert(scales.end(), {-step, -step, step, step});
        offsets.insert(offsets.end(), {x, y, x, y});
        scales.insert(scales.end(), op.classes, 1);
        offsets.insert(offsets.end(), op.classes, 0);
        for (int point = 0; point < op.keypoints; ++point) {
          scales.insert(scales.end(), {step, step});
          offsets.insert(offsets.end(), {x, y});
        }
      }
    }
    const Dims shape = onnx::Part(builder.shape(distances), 1);
    if (Product(shape) != std::ssize(scales)) {
      return Invalid("its ", shape[0], " anchors are not ", anchors_per_cell,
                     " for each cell of its strides");
    }
    return builder.Map(Function::kMulAdd,
                       {distances, builder.Constant(Tensor::Floats(shape, scales)),
                        builder.Constant(Tensor::Floats(shape, offsets))});
  }

  Detect op;
  Parts parts;
  std::vector<int> strides;
  int anchors_per_cell = 1;
};

// InsightFace tells them by the number of outputs, which have no names to go by.
absl::StatusOr<std::vector<int>> ScrfdStrides(const Spec& spec, size_t outputs) {
  std::vector<int> strides(spec.strides().begin(), spec.strides().end());
  if (strides.empty()) {
    strides = {8, 16, 32, 64, 128};
    if (outputs % strides.size() != 0) strides.resize(3);
  }
  for (const int stride : strides) RETURN_IF_ERROR(CheckRange("a stride", stride, 2, 1024));
  if (outputs == 2 * strides.size() || outputs == 3 * strides.size()) return strides;
  return Invalid("it has ", outputs, " outputs, and not scores, boxes and perhaps keypoints for ",
                 strides.size(), " strides");
}

}  // namespace

absl::Status ReadYunetHead(const Settings& settings, const Trial& trial, DetectorHead& head) {
  static constexpr std::string_view kPrefixes[] = {"bbox_", "obj_", "cls_", "kps_"};
  ASSIGN_OR_RETURN(const std::vector<Tensor> first,
                   ReadNamedOutputs(settings.values.detect(), trial, kPrefixes, head));
  if (ChannelsOf(first[0]) != 4 || ChannelsOf(first[1]) != 1 || ChannelsOf(first[3]) % 2 != 0) {
    return Invalid("bbox must have 4 channels, obj 1 and kps an even number");
  }
  Detect& op = head.op;
  op.boxes = Detect::Boxes::kCellOffsets;
  op.objectness_at = op.scores_at++;
  op.classes = ChannelsOf(first[2]);
  op.keypoints_at = op.scores_at + op.classes;
  op.keypoints = ChannelsOf(first[3]) / 2;
  op.root_score = true;
  return CheckClasses(settings, first[2]);
}

absl::Status ReadNanodetHead(const Settings& settings, const Trial& trial, DetectorHead& head) {
  static constexpr std::string_view kPrefixes[] = {"dis_pred_stride_", "cls_pred_stride_"};
  ASSIGN_OR_RETURN(const std::vector<Tensor> first,
                   ReadNamedOutputs(settings.values.detect(), trial, kPrefixes, head));
  Detect& op = head.op;
  op.scores_at = ChannelsOf(first[0]);
  if (op.scores_at % 4 != 0) return Invalid("dis_pred must have as many bins for each of 4 sides");
  op.boxes = Detect::Boxes::kSideBins;
  op.bins = op.scores_at / 4;
  op.classes = ChannelsOf(first[1]);
  return CheckClasses(settings, first[1]);
}

// The outputs are each stride's scores, then each one's boxes, and perhaps each one's keypoints.
absl::Status ReadScrfdHead(const Settings& settings, const Trial& trial, DetectorHead& head) {
  const std::vector<Tensor>& outputs = trial.outputs;
  ScrfdAssembly assembly;
  ASSIGN_OR_RETURN(assembly.strides, ScrfdStrides(settings.values.detect(), outputs.size()));
  for (const Tensor& output : outputs) {
    if (IsFloat(output.dtype()) && (output.type().rank() == 2 || output.type().rank() == 3))
      continue;
    return Invalid("each output must be floats, [anchors, channels] or [N, anchors, channels]");
  }
  const auto count = static_cast<int>(assembly.strides.size());
  const int keypoints_from = 2 * count;
  const int keypoint_channels =
      keypoints_from < std::ssize(outputs) ? ChannelsOf(outputs[keypoints_from]) : 0;
  if (ChannelsOf(outputs[count]) != 4 || keypoint_channels % 2 != 0) {
    return Invalid("its boxes must have 4 channels, and its keypoints an even number");
  }
  for (int i = 0; i < count; ++i) {
    assembly.parts.push_back({count + i, i});
    if (keypoint_channels > 0) assembly.parts.back().push_back(keypoints_from + i);
  }
  const Detect::Grid grid = GridOf(assembly.strides[0], trial.prepare);
  const int64_t anchors = outputs[0].type().dim(outputs[0].type().rank() - 2);
  assembly.anchors_per_cell = std::max(static_cast<int>(anchors / grid.rows / grid.columns), 1);

  Detect& op = head.op;
  op.classes = ChannelsOf(outputs[0]);
  op.keypoints_at = op.scores_at + op.classes;
  op.keypoints = keypoint_channels / 2;
  assembly.op = op;
  head.assemble = std::move(assembly);
  return CheckClasses(settings, outputs[0]);
}

}  // namespace convlane::models
