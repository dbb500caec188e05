#include "server/settings/unknown_field.h"

#include <google/protobuf/descriptor.h>

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "proto/settings.pb.h"
#include "text/suggestion.h"

namespace convlane::models {
namespace {

using google::protobuf::Descriptor;

// Without these, a model gives the same answers.
constexpr std::string_view kIncidental[] = {"name",
                                            "platform",
                                            "backend",
                                            "max_batch_size",
                                            "data_type",
                                            "dims",
                                            "dynamic_batching",
                                            "instance_group",
                                            "kind",
                                            "optimization",
                                            "optional",
                                            "parameters",
                                            "string_value",
                                            "execution_accelerators",
                                            "gpu_execution_accelerator"};

constexpr std::string_view kOutermost[] = {"preset", "precision", "labels",  "frames",
                                           "detect", "classify",  "segment", "image"};

constexpr Synonym kSynonyms[] = {{"color", "colour"},
                                 {"confidence", "score_threshold"},
                                 {"conf_thres", "score_threshold"},
                                 {"nms_threshold", "iou_threshold"}};

std::vector<std::string_view> FieldsOf(const Descriptor& type) {
  std::vector<std::string_view> names;
  for (int i = 0; i < type.field_count(); ++i) names.push_back(type.field(i)->name());
  return names;
}

// The fields that hold `frames` and the tasks, of which Triton knows nothing.
std::vector<const google::protobuf::FieldDescriptor*> OwnSections() {
  const Descriptor& model = *settings::Model::descriptor();
  std::vector sections = {model.FindFieldByName("frames")};
  const google::protobuf::OneofDescriptor& task = *model.FindOneofByName("task");
  for (int i = 0; i < task.field_count(); ++i) sections.push_back(task.field(i));
  return sections;
}

}  // namespace

std::optional<UnknownField> UnknownField::In(std::string_view complaint) {
  const std::vector<std::string_view> parts = absl::StrSplit(complaint, '"');
  if (parts.size() < 4 || parts[2] != " has no field named ") return std::nullopt;
  const Descriptor* type =
      settings::Model::descriptor()->file()->pool()->FindMessageTypeByName(parts[1]);
  UnknownField field{.name = std::string(parts[3])};
  if (type == nullptr) return field;

  for (const auto* section : OwnSections()) {
    const Descriptor* inside = section->message_type();
    field.is_slip |= inside == type;
    if (inside->FindFieldByName(field.name) == nullptr) continue;
    field.advice = absl::StrCat(" (it belongs in ", section->name(), " { })");
    field.is_slip = true;
    return field;
  }
  if (std::ranges::count(kOutermost, field.name) > 0) {
    field.advice = " (it belongs outside all braces)";
    field.is_slip = true;
    return field;
  }
  const std::vector<std::string_view> known = FieldsOf(*type);
  if (const auto nearest = NearestName(field.name, known, kSynonyms)) {
    field.advice = DidYouMean(field.name, known, kSynonyms);
    field.is_slip |= std::ranges::count(kIncidental, *nearest) == 0;
  }
  return field;
}

}  // namespace convlane::models
