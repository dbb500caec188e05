#include "server/repository/check.h"

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "server/models/loaded_model.h"
#include "server/repository/snapshot.h"

namespace convlane::models {
namespace {

void AppendTensors(std::string_view heading, const std::vector<TensorSpec>& specs,
                   std::string& report) {
  for (const TensorSpec& spec : specs) {
    absl::StrAppend(&report, heading, absl::Utf8SafeCHexEscape(spec.name), " ", spec.datatype, " ",
                    ToString(spec.shape), "\n");
  }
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

  std::string report = absl::StrCat(file.string(), " can be served: ", model->Summary(), "\n");
  AppendTensors("input    ", model->tensors().inputs, report);
  AppendTensors("output   ", model->tensors().outputs, report);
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
