#include "client/command/result.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/command/overlay.h"
#include "client/command/terminal.h"
#include "client/files/files.h"
#include "client/library/class_map.h"

namespace convlane::command {
namespace {

namespace fs = std::filesystem;
using Rows = std::vector<std::vector<std::string>>;

ClassShares SharesOf(const client::ClassMap& map) {
  std::map<int64_t, int64_t> counts;
  auto last = counts.end();  // Neighbours mostly have the same class.
  for (const int64_t class_id : map.classes.ToInts()) {
    if (last == counts.end() || last->first != class_id) last = counts.try_emplace(class_id).first;
    ++last->second;
  }
  ClassShares shares;
  for (const auto [class_id, count] : counts) {
    const bool has_label = class_id >= 0 && class_id < std::ssize(map.labels);
    shares.push_back({class_id, has_label ? map.labels[class_id] : "",
                      static_cast<double>(count) / map.classes.type().elements()});
  }
  return shares;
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
  for (const auto& [class_id, label, share] : shares) {
    rows.push_back({label.empty() ? absl::StrCat("class ", class_id) : label,
                    absl::StrFormat("%5.1f%%", 100 * share)});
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

absl::Status SaveTensor(const Destination& destination, const Tensor& tensor) {
  RETURN_IF_ERROR(destination.guard->Claim(destination.path, destination.owner));
  return WriteTensor(destination.path, tensor);
}

// None is written unless all may be.
absl::Status SaveTensors(const Destination& destination, const client::InferReply& reply) {
  const fs::path& path = destination.path;
  std::set<std::string> names;
  std::vector<std::pair<fs::path, Tensor>> files;
  for (const client::NamedTensor& output : reply.outputs) {
    if (output.datatype == "BYTES") continue;  // Labels; their classes are saved.
    ASSIGN_OR_RETURN(const Tensor tensor, output.ToTensor());
    // Exporters name outputs like "/head/Concat:0".
    std::string name = output.name;
    std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c) && c != '-'; }, '_');
    while (!names.insert(name).second) name += '_';
    fs::path own = path;
    if (reply.outputs.size() > 1) own.replace_extension(name + path.extension().string());
    RETURN_IF_ERROR(destination.guard->Claim(own, destination.owner));
    files.emplace_back(own, tensor);
  }
  for (const auto& [own, tensor] : files) RETURN_IF_ERROR(WriteTensor(own, tensor));
  return absl::OkStatus();
}

absl::StatusOr<Result> SummarizeFindings(const client::InferReply& reply) {
  return client::ReadFindings(reply);
}

absl::StatusOr<Result> SummarizeClassMap(const client::InferReply& reply) {
  ASSIGN_OR_RETURN(const client::ClassMap map, client::ReadClassMap(reply));
  return SharesOf(map);
}

absl::StatusOr<Result> SummarizeTensors(const client::InferReply& reply) {
  std::vector<TensorSummary> tensors;
  for (const client::NamedTensor& output : reply.outputs) tensors.push_back(SummaryOf(output));
  return tensors;
}

absl::Status OverlayFindings(const client::InferReply& reply, const Tensor& rgb) {
  ASSIGN_OR_RETURN(const FrameFindings frames, client::ReadFindings(reply));
  for (const client::Findings& frame : frames) DrawFindings(frame.list, rgb);
  return absl::OkStatus();
}

absl::Status OverlayClassMap(const client::InferReply& reply, const Tensor& rgb) {
  ASSIGN_OR_RETURN(const client::ClassMap map, client::ReadClassMap(reply));
  DrawClassMap(map, rgb);
  return absl::OkStatus();
}

absl::Status SaveClassMap(const Destination& destination, const client::InferReply& reply) {
  ASSIGN_OR_RETURN(const client::ClassMap map, client::ReadClassMap(reply));
  return SaveTensor(destination, map.classes);
}

// How one kind of answer is shown and saved. Without a row, it is treated as plain tensors.
struct AnswerKind {
  std::string_view task;
  absl::StatusOr<Result> (*summarize)(const client::InferReply&) = SummarizeTensors;
  absl::Status (*overlay)(const client::InferReply&, const Tensor& rgb) = nullptr;
  absl::Status (*save)(const Destination&, const client::InferReply&) = SaveTensors;
};

constexpr AnswerKind kAnswerKinds[] = {
    {"detect", SummarizeFindings, OverlayFindings},
    {"classify", SummarizeFindings, OverlayFindings},
    {"segment", SummarizeClassMap, OverlayClassMap, SaveClassMap},
};

AnswerKind KindOf(const std::string& task) {
  const auto* kind = std::ranges::find(kAnswerKinds, task, &AnswerKind::task);
  return kind != std::end(kAnswerKinds) ? *kind : AnswerKind{};
}

}  // namespace

absl::StatusOr<Result> Summarize(const std::string& task, const client::InferReply& reply) {
  return KindOf(task).summarize(reply);
}

std::string ToText(const Result& result) {
  return Table(std::visit([](const auto& held) { return RowsOf(held); }, result));
}

absl::Status Save(const Destination& destination, const std::string& task,
                  const client::InferRequest& request, const client::InferReply& reply) {
  ASSIGN_OR_RETURN(const std::optional<PictureFormat> picture, FormatOfName(destination.path));
  const AnswerKind kind = KindOf(task);
  if (!picture || kind.overlay == nullptr) return kind.save(destination, reply);
  ASSIGN_OR_RETURN(const Tensor rgb, FrameAsRgb(request));
  RETURN_IF_ERROR(kind.overlay(reply, rgb));
  return SaveTensor(destination, rgb);
}

}  // namespace convlane::command
