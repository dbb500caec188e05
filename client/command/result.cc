#include "client/command/result.h"

#include <algorithm>
#include <iterator>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/command/overlay.h"
#include "client/command/terminal.h"
#include "client/draw/text.h"
#include "client/files/files.h"
#include "client/results/summary.h"

namespace convlane::command {
namespace {

namespace fs = std::filesystem;
using Rows = std::vector<std::vector<std::string>>;

Rows AnswerRows(const client::Answer& answer);

std::string Place(const client::Box& box) {
  return absl::StrFormat("(%.0f, %.0f) to (%.0f, %.0f)", box[0], box[1], box[2], box[3]);
}

template <class Points>
std::string PointList(const Points& points) {
  return absl::StrJoin(points, " ", [](std::string* text, const auto& point) {
    absl::StrAppendFormat(text, "(%.0f, %.0f)", point[0], point[1]);
  });
}

std::string Score(float score) { return absl::StrFormat("%.3f", score); }

// Indented under its object. Objects take a line each, and any other answer takes one in all.
void AddSecondRows(const client::SecondAnswer& second, Rows& rows) {
  std::vector<std::string> lines;
  for (const auto& row : AnswerRows(second.answer)) lines.push_back(absl::StrJoin(row, "  "));
  const auto* findings = std::get_if<client::Findings>(&second.answer);
  if (findings == nullptr || findings->list.empty() || !findings->list[0].box) {
    rows.push_back({absl::StrCat("  ", second.model, ": ", absl::StrJoin(lines, ", "))});
    return;
  }
  rows.push_back({absl::StrCat("  ", second.model, ":")});
  for (const std::string& line : lines) rows.push_back({"    " + line});
}

Rows RowsOf(const client::Findings& findings) {
  if (findings.list.empty()) return {{"nothing found"}};
  Rows rows;
  for (const client::Finding& finding : findings.list) {
    std::vector<std::string>& row = rows.emplace_back();
    row = {finding.label, Score(finding.score)};
    if (finding.track_id) row.push_back(absl::StrCat("track ", *finding.track_id));
    if (finding.box) {
      row.push_back(finding.corners ? PointList(*finding.corners) : Place(*finding.box));
    }
    for (const client::SecondAnswer& second : finding.then) AddSecondRows(second, rows);
  }
  return rows;
}

Rows RowsOf(const client::ClassMap& map) {
  Rows rows;
  for (const auto& [class_id, label, share] : results::SharesOf(map)) {
    rows.push_back({label.empty() ? absl::StrCat("class ", class_id) : label,
                    absl::StrFormat("%5.1f%%", 100 * share)});
  }
  return rows;
}

std::vector<std::string> RowOf(const results::TensorSummary& tensor) {
  if (!tensor.range) return {ToString(tensor)};
  const auto [min, mean, max] = *tensor.range;
  return {ToString(tensor), absl::StrFormat("min %.6g  mean %.6g  max %.6g", min, mean, max)};
}

Rows RowsOf(const client::DenseMap& map) {
  Rows rows = {RowOf(results::SummaryOf(map))};
  rows[0].push_back(Place(map.region));
  return rows;
}

Rows RowsOf(const client::Text& text) {
  return {{absl::StrCat("\"", text.text, "\""), Score(text.score)}};
}

Rows RowsOf(const client::Embedding& embedding) {
  constexpr size_t kShown = 4;
  const std::vector<float>& values = embedding.values;
  std::string text = absl::StrCat("embedding of ", values.size(), ":");
  for (size_t i = 0; i < std::min(kShown, values.size()); ++i) text += " " + Score(values[i]);
  return {{values.size() > kShown ? text + " ..." : text}};
}

Rows RowsOf(const client::Pose& pose) {
  return {{absl::StrCat(pose.keypoints.size(), " keypoints: ", PointList(pose.keypoints))}};
}

Rows RowsOf(const client::Outputs& outputs) {
  Rows rows;
  for (const client::NamedTensor& output : outputs)
    rows.push_back(RowOf(results::SummaryOf(output)));
  return rows;
}

Rows AnswerRows(const client::Answer& answer) {
  return std::visit([](const auto& held) { return RowsOf(held); }, answer);
}

absl::Status SaveTensor(const Destination& destination, const Tensor& tensor) {
  RETURN_IF_ERROR(destination.guard->Claim(destination.path, destination.owner));
  return WriteTensor(destination.path, tensor);
}

// None is written unless all may be.
absl::Status SaveTensors(const Destination& destination, const client::Outputs& outputs) {
  const fs::path& path = destination.path;
  std::set<std::string> names;
  std::vector<std::pair<fs::path, Tensor>> files;
  for (const client::NamedTensor& output : outputs) {
    if (output.datatype == "BYTES") continue;  // Labels, text and masks, which --json prints.
    ASSIGN_OR_RETURN(const Tensor tensor, output.ToTensor());
    // Exporters name outputs like "/head/Concat:0".
    std::string name = output.name;
    std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c) && c != '-'; }, '_');
    while (!names.insert(name).second) name += '_';
    fs::path own = path;
    if (outputs.size() > 1) own.replace_extension(name + path.extension().string());
    RETURN_IF_ERROR(destination.guard->Claim(own, destination.owner));
    files.emplace_back(own, tensor);
  }
  for (const auto& [own, tensor] : files) RETURN_IF_ERROR(WriteTensor(own, tensor));
  return absl::OkStatus();
}

// The output that a map's or an image's file holds. Other answers save all their outputs.
std::string_view MapOutput(std::string_view task) {
  if (task == "segment") return "class_map";
  if (task == "dense") return "values";
  return task == "image" ? "image" : "";
}

absl::StatusOr<Tensor> MapOf(const client::Answer& answer) {
  if (const auto* map = std::get_if<client::ClassMap>(&answer)) return map->classes;
  if (const auto* map = std::get_if<client::DenseMap>(&answer)) return map->values;
  return std::get<client::Outputs>(answer).front().ToTensor();
}

}  // namespace

std::string ToText(const client::Answers& answers, std::string_view subject) {
  Rows rows;
  for (size_t frame = 0; frame < answers.size(); ++frame) {
    if (answers.size() > 1) rows.push_back({absl::StrCat(subject, " ", frame, ":")});
    std::ranges::move(AnswerRows(answers[frame]), std::back_inserter(rows));
  }
  return Table(rows);
}

void NoteOmissions(std::string_view input, const client::Answers& answers) {
  const auto [truncated, cut] = client::OmissionsOf(answers);
  if (truncated) {
    Note(absl::StrCat(input, ": the model's limits cut the list short; raise --threshold"));
  }
  for (const std::string& model : cut) {
    Note(absl::StrCat(input, ": ", Printable(model),
                      " ran on only some of its objects, because there were more than its limit"));
  }
}

absl::Status Save(const Destination& destination, const client::InferRequest& request,
                  const client::InferReply& reply, const client::Answers& answers) {
  ASSIGN_OR_RETURN(const std::optional<PictureFormat> picture, FormatOfName(destination.path));
  const std::vector<client::Box> regions = RegionsOf(request);
  if (picture && !answers.empty() && !std::holds_alternative<client::Outputs>(answers[0])) {
    if (std::holds_alternative<client::Embedding>(answers[0])) {
      return AboutFile(destination.path,
                       absl::InvalidArgumentError("an embedding cannot be drawn; save it as .npy"));
    }
    ASSIGN_OR_RETURN(const Tensor rgb, FrameAsRgb(request));
    RETURN_IF_ERROR(DrawAnswers(answers, rgb, regions));
    return SaveTensor(destination, rgb);
  }
  const std::string_view map_name = MapOutput(reply.task());
  if (map_name.empty()) return SaveTensors(destination, reply.outputs);
  ASSIGN_OR_RETURN(const client::NamedTensor maps, reply.Output(map_name));
  if (regions.empty()) return SaveTensors(destination, {maps});
  client::Outputs numbered;  // Regions' maps may differ in size.
  for (const client::Answer& answer : answers) {
    ASSIGN_OR_RETURN(const Tensor map, MapOf(answer));
    numbered.push_back(client::NamedTensor::Of(absl::StrCat(numbered.size()), map));
  }
  return SaveTensors(destination, numbered);
}

}  // namespace convlane::command
