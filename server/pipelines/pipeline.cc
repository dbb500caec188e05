#include "server/pipelines/pipeline.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/ops/vision/box_filter.h"
#include "server/pipelines/pipeline_job.h"
#include "text/quoted.h"

namespace convlane::pipelines {
namespace {

constexpr size_t kMaxDepth = 4;  // Models in a row.
constexpr size_t kMaxSecondModels = 16;

absl::StatusOr<Look> UsualLook(const models::LoadedModel& model) {
  const models::Parameters none;
  models::ParameterReader parameters(none);
  return Look::Read(model, parameters);
}

// Maps are padded to one size, but nothing is known of a network's own outputs.
absl::Status CheckJoinable(const models::FrameEntry& entry) {
  if (entry.task() != "outputs" || entry.fitting().has_one_size()) return absl::OkStatus();
  for (const models::TensorSpec& output : entry.signature().outputs) {
    if (output.shape.empty() || std::count(output.shape.begin() + 1, output.shape.end(), -1) == 0) {
      continue;
    }
    return Invalid("its output ", Quoted(output.name), " would have another size for each object; ",
                   "frames { width height } gives them all one");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Look> Look::Read(const models::LoadedModel& model,
                                models::ParameterReader& parameters) {
  Look look;
  ASSIGN_OR_RETURN(look.question, model.frame_entry()->answerer().Ask(parameters));
  ASSIGN_OR_RETURN(look.tiling, Tiling::Read(*model.frame_entry(), model.settings(), parameters));
  // Lines of text have no BoxFilter, and none of them is weak.
  const std::vector<uint64_t>& filter = look.question.row_words;
  if (!filter.empty()) look.score_threshold = std::bit_cast<BoxFilter>(filter[0]).score_threshold;
  return look;
}

absl::StatusOr<std::shared_ptr<const Pipeline>> Pipeline::Link(LoadedHandle first,
                                                               const Find& find) {
  std::shared_ptr<Pipeline> pipeline(new Pipeline(std::move(first)));
  const models::LoadedModel& model = *pipeline->first_;
  if (model.frames() == nullptr) {
    if (model.settings().then().empty() && !model.settings().has_tiles()) return pipeline;
    return Invalid("then and tiles are for frames, which need a preset or a task");
  }
  pipeline->frames_ = *model.frames();
  RETURN_IF_ERROR(UsualLook(model).status());
  RETURN_IF_ERROR(pipeline->LinkThens(model, 0, {}, find));
  return pipeline;
}

absl::Status Pipeline::LinkThens(const models::LoadedModel& detector, int index,
                                 std::vector<std::string> path, const Find& find) {
  path.push_back(detector.name());
  for (const settings::Then& spec : detector.settings().then()) {
    RETURN_IF_ERROR(
        About("then " + Quoted(spec.model()), LinkThen(spec, detector, index, path, find)));
  }
  return absl::OkStatus();
}

absl::Status Pipeline::LinkThen(const settings::Then& spec, const models::LoadedModel& detector,
                                int index, const std::vector<std::string>& path, const Find& find) {
  const std::string_view task = detector.frame_entry()->task();
  if (!FindsObjects(task)) {
    return Invalid("it needs objects to run on, but the task of ", Quoted(detector.name()), " is ",
                   task);
  }
  if (std::ranges::count(path, spec.model()) > 0) {
    return Invalid("the models form a cycle: ", absl::StrJoin(path, " -> "), " -> ", spec.model());
  }
  if (path.size() == kMaxDepth || second_models_.size() == kMaxSecondModels) {
    return Invalid("a pipeline has at most ", kMaxDepth, " models in a row, and ", kMaxSecondModels,
                   " after its first");
  }
  const std::string prefix =
      absl::StrCat(index == 0 ? "" : second_models_[index - 1].prefix, "then/", spec.model(), "/");
  if (std::ranges::count(second_models_, prefix, &SecondModel::prefix) > 0) {
    return Invalid("that model is named twice; one then may list several classes");
  }
  if (index > 0 && spec.every() != 1) {
    return Invalid("every needs tracks, and only the first model's objects have them");
  }
  ASSIGN_OR_RETURN(const LoadedHandle model, find(spec.model()));
  const models::FrameEntry* entry = model->frame_entry();
  if (entry == nullptr) {
    return Invalid("that model takes no frames; it needs settings, such as embed {}");
  }
  if (&model->backend().device() != &first_->backend().device()) {
    return Invalid("that model is on the back end ", model->backend().name(), " and this one on ",
                   first_->backend().name(), "; a pipeline's models must share a device");
  }
  RETURN_IF_ERROR(CheckJoinable(*entry));
  ASSIGN_OR_RETURN(ObjectCutter cutter, ObjectCutter::Make(spec, *detector.frame_entry(), *entry));
  ASSIGN_OR_RETURN(Look look, UsualLook(*model));
  second_models_.push_back({model, index, prefix, std::move(cutter), std::move(look)});

  frames_.outputs.push_back({absl::StrCat(prefix, kChosenObjects), "INT32", {-1}});
  frames_.outputs.push_back({absl::StrCat(prefix, kCutShort), "BOOL", {-1}});
  for (models::TensorSpec& output : BatchSpecs(entry->task(), entry->signature().outputs)) {
    if (output.name == kChosenObjects || output.name == kCutShort) {
      return Invalid("that model has an output named ", output.name, ", which a then needs itself");
    }
    output.name = prefix + output.name;
    frames_.outputs.push_back(std::move(output));
  }
  frames_.parameters[prefix + "task"] = entry->task();
  return LinkThens(*model, static_cast<int>(second_models_.size()), path, find);
}

absl::StatusOr<std::unique_ptr<models::InferJob>> Pipeline::NewJob(models::Request request) const {
  const bool is_plain = second_models_.empty() && !first_->settings().has_tiles() &&
                        request.tracking == nullptr && !request.parameters.contains("regions") &&
                        !request.parameters.contains("tile");
  if (!is_plain && first_->TakesAsFrame(request)) {
    return NewPipelineJob(shared_from_this(), std::move(request));
  }
  if (request.tracking != nullptr) return Invalid("tracking is for frames that a detector takes");
  return first_->NewJob(std::move(request));
}

}  // namespace convlane::pipelines
