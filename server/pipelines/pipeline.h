// A model as clients see it: with its second models, and with regions, tiles and tracking.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/models/loaded_model.h"
#include "server/pipelines/object_cutter.h"
#include "server/pipelines/tiles.h"

namespace convlane::pipelines {

using LoadedHandle = std::shared_ptr<const models::LoadedModel>;

// How a model is to look at its pictures.
struct Look {
  models::Question question;
  std::optional<Tiling> tiling;
  std::optional<float> score_threshold;  // Above which the client wants objects.

  static absl::StatusOr<Look> Read(const models::LoadedModel& model,
                                   models::ParameterReader& parameters);
};

// A model that runs on the objects of an earlier one.
struct SecondModel {
  LoadedHandle model;
  int detector = 0;    // Whose objects: 0 is the first model, and 1 the first of the second ones.
  std::string prefix;  // Of its outputs: "then/reid/".
  ObjectCutter cutter;
  Look look;
};

// It holds one version of each of its models, so a request sees those whatever is reloaded.
class Pipeline final : public models::Model, public std::enable_shared_from_this<Pipeline> {
 public:
  using Find = std::function<absl::StatusOr<LoadedHandle>(std::string_view name)>;

  // Follows the model's `then` settings. Refuses a cycle, and a model that is missing or unfit.
  static absl::StatusOr<std::shared_ptr<const Pipeline>> Link(LoadedHandle first, const Find& find);

  const std::string& name() const override { return first_->name(); }
  int64_t version() const override { return first_->version(); }
  const models::Signature& tensors() const override { return first_->tensors(); }
  const models::Signature* frames() const override { return first_->frames() ? &frames_ : nullptr; }
  absl::StatusOr<std::unique_ptr<models::InferJob>> NewJob(models::Request request) const override;

  const LoadedHandle& first() const { return first_; }
  // Each comes after its detector.
  const std::vector<SecondModel>& second_models() const { return second_models_; }

 private:
  explicit Pipeline(LoadedHandle first) : first_(std::move(first)) {}

  // `path` leads from the first model to `detector`, whose number is `index`.
  absl::Status LinkThens(const models::LoadedModel& detector, int index,
                         std::vector<std::string> path, const Find& find);
  absl::Status LinkThen(const settings::Then& spec, const models::LoadedModel& detector, int index,
                        const std::vector<std::string>& path, const Find& find);

  LoadedHandle first_;
  std::vector<SecondModel> second_models_;
  models::Signature frames_;
};

}  // namespace convlane::pipelines
