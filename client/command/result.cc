#include "client/command/result.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/command/overlay.h"
#include "client/command/terminal.h"
#include "client/files/files.h"

namespace convlane::command {
namespace {

namespace fs = std::filesystem;
using Rows = std::vector<std::vector<std::string>>;

bool HasFindings(const std::string& task) { return task == "detect" || task == "classify"; }

absl::StatusOr<Tensor> ClassMap(const client::InferReply& reply) {
  ASSIGN_OR_RETURN(const client::NamedTensor output, reply.Output("class_map"));
  ASSIGN_OR_RETURN(const Tensor map, output.ToTensor());
  return Converted(map, DType::kUint8);
}

TensorSummary SummaryOf(const client::NamedTensor& output) {
  TensorSummary summary{output};
  const absl::StatusOr<Tensor> tensor = output.ToTensor();
  if (!tensor.ok() || tensor->bytes().empty()) return summary;
  float min = INFINITY;
  float max = -INFINITY;
  double sum = 0;
  bool has_nan = false;
  VisitDType(tensor->dtype(), [&]<class T>(T) {
    for (const T each : tensor->values<T>()) {
      const auto value = static_cast<float>(each);
      min = std::min(min, value);
      max = std::max(max, value);
      sum += value;
      has_nan |= std::isnan(value);
    }
  });
  summary.range = {min, sum / tensor->type().elements(), max};
  if (has_nan) summary.range = {NAN, NAN, NAN};
  return summary;
}

Rows RowsOf(const FrameFindings& frames) {
  Rows rows;
  for (size_t frame = 0; frame < frames.size(); ++frame) {
    if (frames.size() > 1) rows.push_back({absl::StrCat("frame ", frame, ":")});
    if (frames[frame].list.empty()) rows.push_back({"nothing found"});
    for (const client::Finding& finding : frames[frame].list) {
      rows.push_back({finding.label, absl::StrFormat("%.3f", finding.score)});
      if (!finding.box) continue;
      const auto [x1, y1, x2, y2] = *finding.box;
      rows.back().push_back(absl::StrFormat("(%.0f, %.0f) to (%.0f, %.0f)", x1, y1, x2, y2));
    }
  }
  return rows;
}

Rows RowsOf(const ClassShares& shares) {
  Rows rows;
  for (const auto& [class_id, share] : shares) {
    rows.push_back({absl::StrCat("class ", class_id), absl::StrFormat("%5.1f%%", 100 * share)});
  }
  return rows;
}

Rows RowsOf(const std::vector<TensorSummary>& tensors) {
  Rows rows;
  for (const TensorSummary& tensor : tensors) {
    rows.push_back({ToString(tensor)});
    if (!tensor.range) continue;
    const auto [min, mean, max] = *tensor.range;
    rows.back().push_back(absl::StrFormat("min %.6g  mean %.6g  max %.6g", min, mean, max));
  }
  return rows;
}

absl::Status SaveTensors(const fs::path& path, const client::InferReply& reply) {
  std::set<std::string> names;
  for (const client::NamedTensor& output : reply.outputs) {
    if (output.datatype == "BYTES") continue;  // Labels; their classes are saved.
    ASSIGN_OR_RETURN(const Tensor tensor, output.ToTensor());
    // Exporters name outputs like "/head/Concat:0".
    std::string name = output.name;
    std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c) && c != '-'; }, '_');
    while (!names.insert(name).second) name += '_';
    fs::path own = path;
    if (reply.outputs.size() > 1) own.replace_extension(name + path.extension().string());
    RETURN_IF_ERROR(WriteTensor(own, tensor));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Result> Summarize(const std::string& task, const client::InferReply& reply) {
  if (HasFindings(task)) return client::ReadFindings(reply);
  if (task == "segment") {
    ASSIGN_OR_RETURN(const Tensor map, ClassMap(reply));
    std::array<int64_t, 256> counts{};
    for (const uint8_t class_id : map.values<uint8_t>()) ++counts[class_id];
    ClassShares shares;
    for (int i = 0; i < std::ssize(counts); ++i) {
      if (counts[i] > 0) shares[i] = static_cast<double>(counts[i]) / map.type().elements();
    }
    return shares;
  }
  std::vector<TensorSummary> tensors;
  for (const client::NamedTensor& output : reply.outputs) tensors.push_back(SummaryOf(output));
  return tensors;
}

std::string ToText(const Result& result) {
  return Table(std::visit([](const auto& held) { return RowsOf(held); }, result));
}

absl::Status Save(const fs::path& path, const std::string& task,
                  const client::InferRequest& request, const client::InferReply& reply) {
  ASSIGN_OR_RETURN(const std::optional<PictureFormat> picture, FormatOfName(path));
  if (!picture || task.empty() || task == "image") return SaveTensors(path, reply);
  ASSIGN_OR_RETURN(const Tensor rgb, FrameAsRgb(request));
  if (HasFindings(task)) {
    ASSIGN_OR_RETURN(const FrameFindings frames, client::ReadFindings(reply));
    for (const client::Findings& frame : frames) DrawFindings(frame.list, rgb);
  } else {
    ASSIGN_OR_RETURN(const Tensor map, ClassMap(reply));
    RETURN_IF_ERROR(DrawClassMap(map, rgb));
  }
  return WriteTensor(path, rgb);
}

}  // namespace convlane::command
