#include "server/models/calibration_pictures.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "absl/status/status_macros.h"
#include "kernels/ops/errors.h"
#include "media/picture/picture.h"
#include "server/graph/compile.h"
#include "server/onnx/files.h"

namespace convlane::models {

absl::StatusOr<PictureReader> PictureReader::Make(const onnx::Model& model,
                                                  const FrameFitting& fitting,
                                                  const Backend& backend) {
  const onnx::Port& port = model.inputs().front();
  ASSIGN_OR_RETURN(
      const TensorType table,
      TensorType::Make(DType::kInt64, {std::max<int64_t>(port.shape[0], 1), kFrameRowWords}));
  graph::Graph graph;
  ASSIGN_OR_RETURN(const graph::Value input,
                   AddPreparedFrames(graph, graph.AddInput("frames", table), fitting.TypicalOp(),
                                     port.dtype, fitting.channels_last()));
  graph.AddOutput("input", input);
  ASSIGN_OR_RETURN(Program program, graph::Compile(graph, backend.layout_rules()));
  ASSIGN_OR_RETURN(auto plan, engine::Plan::Build(std::move(program), backend));
  return PictureReader(fitting, graph.type(input), std::move(plan));
}

absl::StatusOr<Tensor> PictureReader::Read(const std::filesystem::path& file) {
  ASSIGN_OR_RETURN(const std::string text, onnx::ReadMessage(file));
  const auto bytes = std::as_bytes(std::span(text));
  ASSIGN_OR_RETURN(const PictureInfo info, ReadPictureInfo(bytes));
  RETURN_IF_ERROR(
      CheckRange("its longer side", std::max(info.width, info.height), 1, FrameFormat::kMaxSide));
  std::vector<std::byte> rgb(3 * info.pixels());
  RETURN_IF_ERROR(DecodePictureToRgb(bytes, rgb));
  const FrameFormat format{
      .width = info.width, .height = info.height, .pitch_bytes = 3 * info.width};
  const FrameRow row{rgb.data(), format, fitting_.PlacementOf(format, fitting_.TypicalOp())};
  Tensor table(plan_->inputs().front().view.type());
  for (int64_t frame = 0; frame < table.shape()[0]; ++frame) {
    std::memcpy(&table.mutable_bytes()[frame * sizeof(row)], &row, sizeof(row));
  }
  ASSIGN_OR_RETURN(const std::vector<Tensor> results, plan_->Run({&table, 1}));
  return results.front();
}

}  // namespace convlane::models
