#include "server/repository/check.h"

#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "server/models/loaded_model.h"
#include "server/pipelines/pipeline.h"
#include "server/repository/snapshot.h"
#include "text/quoted.h"
#include "text/suggestion.h"

namespace convlane::models {
namespace {

void AppendTensors(std::string_view heading, const std::vector<TensorSpec>& specs,
                   std::string& report) {
  for (const TensorSpec& spec : specs) {
    absl::StrAppend(&report, heading, absl::Utf8SafeCHexEscape(spec.name), " ", spec.datatype, " ",
                    ToString(spec.shape), "\n");
  }
}

// A model of the folder that `file` would be served from.
absl::StatusOr<pipelines::LoadedHandle> LoadNeighbour(const std::filesystem::path& file,
                                                      const std::string& name,
                                                      device::Context& context,
                                                      Decoders& decoders) {
  const Location own = LocationOfFile(file);
  const std::filesystem::path beside = std::filesystem::absolute(own.settings).parent_path();
  ASSIGN_OR_RETURN(Listing listing, ListFolder(own.is_triton ? beside.parent_path() : beside));
  const std::optional<Location> location = Locate(name, listing[name]);
  if (!location) {
    std::vector<std::string_view> names;
    for (const auto& [other, files] : listing) {
      if (other != name) names.push_back(other);
    }
    return Invalid("the folder has no such model", DidYouMean(name, names));
  }
  Writers writers;
  Snapshot snapshot = ReadSnapshot(*location, writers);
  ASSIGN_OR_RETURN(onnx::Model network, std::move(snapshot.networks.rbegin()->second));
  return LoadedModel::Load(context, decoders, {.name = name}, std::move(network),
                           snapshot.settings);
}

}  // namespace

absl::StatusOr<std::string> CheckModel(const std::filesystem::path& file,
                                       engine::Backends& backends,
                                       const device::Context::Options& options) {
  device::Context context(backends, options);
  Decoders decoders;
  Writers writers;
  Snapshot snapshot = ReadSnapshotOfFile(file, writers);
  ASSIGN_OR_RETURN(onnx::Model network, std::move(snapshot.networks.at(1)));
  ASSIGN_OR_RETURN(const std::shared_ptr<const LoadedModel> model,
                   LoadedModel::Load(context, decoders, {.name = file.stem()}, std::move(network),
                                     snapshot.settings));
  ASSIGN_OR_RETURN(const auto pipeline,
                   pipelines::Pipeline::Link(model, [&](std::string_view name) {
                     return LoadNeighbour(file, std::string(name), context, decoders);
                   }));

  std::string report = absl::StrCat(file.string(), " can be served: ", model->Summary(), "\n");
  AppendTensors("input    ", model->tensors().inputs, report);
  AppendTensors("output   ", model->tensors().outputs, report);
  for (const pipelines::SecondModel& second : pipeline->second_models()) {
    absl::StrAppend(&report, "then     ", absl::Utf8SafeCHexEscape(second.model->name()), ": ",
                    second.model->Summary(), "\n");
  }
  if (const absl::Status& batchable = model->onnx_model().batchable(); !batchable.ok()) {
    absl::StrAppend(&report, "batching off: ", batchable.message(), "\n");
  }
  if (model->has_open_sizes()) {
    absl::StrAppend(&report, "limit    ", DescribeWorkLimit(options.max_work_seconds), "\n");
  }
  for (const std::string& ignored : model->ignored()) {
    absl::StrAppend(&report, "ignored  ", ignored, "\n");
  }
  ASSIGN_OR_RETURN(const std::string plan, model->DescribePlan());
  return absl::StrCat(report, "\n", plan);
}

}  // namespace convlane::models
