#include "server/models/network_job.h"

#include <algorithm>
#include <iterator>

#include "absl/status/status_macros.h"
#include "server/answers/kinds.h"
#include "server/frames/frame_input.h"
#include "server/onnx/model.h"

namespace convlane::models {
namespace {

using device::Stage;

std::vector<ParameterUse> AllParameters() {
  std::vector<ParameterUse> all = FrameParameters();
  for (const AnswerKind& kind : AnswerKinds()) {
    std::ranges::copy(kind.parameters, std::back_inserter(all));
  }
  all.push_back({"regions", "a frame", {"region", "roi", "crop"}});
  all.push_back({"tile", "a frame", {"slice_size", "slice_width"}});
  all.push_back({"overlap", "a frame that is cut into tiles, as the parameter tile asks"});
  all.push_back({"classification", "a requested output, among whose parameters it belongs"});
  return all;
}

}  // namespace

NetworkJob::NetworkJob(std::shared_ptr<const void> owner, device::BatcherCache& cache,
                       std::shared_ptr<device::Batcher> batcher, int items)
    : owner_(std::move(owner)), cache_(cache), entry_(std::move(batcher), items) {
  entry_.upload = [this](device::BatchInputs& inputs, int first_item) {
    result_names_.clear();
    for (const auto& port : inputs.plan().outputs()) result_names_.push_back(port.name);
    return Upload(inputs, first_item);
  };
  entry_.release = [this] { ReleaseInputs(); };
}

absl::StatusOr<Stage> NetworkJob::Start() {
  if (entry_.batcher().IsWarm(items())) return InBatch();
  return Stage::OnHost(&device::Timing::prepare_us, [this]() -> absl::StatusOr<Stage> {
    cache_.Trim();
    RETURN_IF_ERROR(entry_.batcher().Warm(items()));
    return InBatch();
  });
}

Stage NetworkJob::InBatch() {
  return Stage::InBatch(entry_.batcher(), entry_, [this] { return Finish(); });
}

absl::StatusOr<Stage> NetworkJob::Finish() {
  const std::vector<Tensor> results = std::move(entry_.results);
  for (size_t i = 0; i < results.size(); ++i) {
    RETURN_IF_ERROR(onnx::OutcomeOfCheck(result_names_[i], results[i]));
  }
  ASSIGN_OR_RETURN(outputs_, MakeAnswer(results));
  return Stage::Finished();
}

absl::Status RefuseOtherParameters(const ParameterReader& parameters) {
  static const std::vector<ParameterUse> kAll = AllParameters();
  return parameters.RefuseOthers(kAll);
}

}  // namespace convlane::models
