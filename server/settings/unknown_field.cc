#include "server/settings/unknown_field.h"

#include <google/protobuf/descriptor.h>

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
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

constexpr std::string_view kOutermost[] = {"preset", "precision", "labels"};  // And the sections.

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
  const auto is_it = [&](const auto* section) { return section->name() == field.name; };
  if (std::ranges::count(kOutermost, field.name) > 0 || std::ranges::any_of(OwnSections(), is_it)) {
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

std::string ChoicesFor(std::string_view complaint) {
  const std::vector<std::string_view> parts = absl::StrSplit(complaint, '"');
  if (parts.size() < 4 || parts[0] != "Unknown enumeration value of ") return "";
  std::vector types = {settings::Model::descriptor()};
  for (const auto* section : OwnSections()) types.push_back(section->message_type());
  for (const Descriptor* type : types) {
    const auto* field = type->FindFieldByName(parts[3]);
    if (field == nullptr || field->enum_type() == nullptr) continue;
    std::vector<std::string_view> names;
    for (int i = 0; i < field->enum_type()->value_count(); ++i)
      names.push_back(field->enum_type()->value(i)->name());
    return absl::StrCat(" It must be one of ", absl::StrJoin(names, ", "), ".");
  }
  return "";
}

}  // namespace convlane::models
