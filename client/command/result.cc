#include "client/command/result.h"

#include <algorithm>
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

// How one kind of answer is drawn and saved. Without a row, it is saved as plain tensors.
struct AnswerKind {
  std::string_view task;
  absl::Status (*overlay)(const client::InferReply&, const Tensor& rgb) = nullptr;
  absl::Status (*save)(const Destination&, const client::InferReply&) = SaveTensors;
};

constexpr AnswerKind kAnswerKinds[] = {
    {"detect", OverlayFindings},
    {"classify", OverlayFindings},
    {"segment", OverlayClassMap, SaveClassMap},
};

AnswerKind KindOf(const std::string& task) {
  const auto* kind = std::ranges::find(kAnswerKinds, task, &AnswerKind::task);
  return kind != std::end(kAnswerKinds) ? *kind : AnswerKind{};
}

}  // namespace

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
