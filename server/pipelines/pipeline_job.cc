#include "server/pipelines/pipeline_job.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/device/chain.h"
#include "server/frames/frame_input.h"
#include "server/models/network_job.h"
#include "server/pipelines/picture_pass.h"
#include "server/pipelines/regions.h"
#include "server/request/tensors.h"
#include "server/request/tracking.h"
#include "text/quoted.h"

namespace convlane::pipelines {
namespace {

using device::Stage;
using models::FrameCut;

class PipelineJob final : public models::InferJob {
 public:
  PipelineJob(std::shared_ptr<const Pipeline> pipeline, models::Request request)
      : pipeline_(std::move(pipeline)), request_(std::move(request)) {}

  absl::Status Read() {
    models::ParameterReader parameters(request_.parameters);
    ASSIGN_OR_RETURN(look_, Look::Read(first(), parameters));
    ASSIGN_OR_RETURN(const std::vector<Rectangle> regions, ReadRegions(parameters));
    ASSIGN_OR_RETURN(frames_, models::ReadFrames(request_.inputs.front(), parameters,
                                                 first().frame_entry()->max_frames()));
    RETURN_IF_ERROR(models::RefuseOtherParameters(parameters));
    ASSIGN_OR_RETURN(spreads_masks_, parameters.Flag("frame_size"));
    request_.inputs.clear();

    Step& step = steps_.front();
    for (models::Frame& frame : frames_.list) {
      if (regions.empty()) step.pictures.push_back({&frame, Cut::Whole(frame.format)});
      for (const Rectangle& region : regions) {
        ASSIGN_OR_RETURN(const Cut cut, CropOfRegion(region, frame.format));
        step.pictures.push_back({&frame, cut});
      }
    }
    frames_.has_batch_axis |= !regions.empty();
    RETURN_IF_ERROR(ReadOutputs());
    RETURN_IF_ERROR(
        CheckRange("the number of regions in all the frames", step.pictures.size(), 1, kMaxTiles));
    if (request_.tracking != nullptr && (!FindsObjects(task()) || frames_.list.size() > 1)) {
      return Invalid("tracking needs a detector, and one frame in each request");
    }
    if (request_.tracking != nullptr) look_.score_threshold = request_.tracking->score_threshold();
    return PreparePass(first(), look_);
  }

  const Backend& backend() const override { return BackendOf(first()); }
  int items() const override { return static_cast<int>(frames_.list.size()); }

  int64_t extra_bytes() const override {
    int64_t bytes = 0;
    for (const models::Frame& frame : frames_.list) bytes += frame.decoding_bytes;
    return bytes;
  }

  absl::StatusOr<Stage> Start() override {
    return first().frame_entry()->decoders().Decode(frames_.list, backend().device(),
                                                    [this] { return RunPass(); });
  }

  std::vector<models::WireTensor> TakeOutputs() override {
    if (!frames_.has_batch_axis) DropBatchAxis(task(), steps_.front().answer);
    Outputs all = std::move(steps_.front().answer);
    if (!frames_.has_batch_axis && !MapNameOf(task()).empty()) all.pop_back();  // kMapSizes.
    for (size_t i = 1; i < steps_.size(); ++i) {
      for (models::WireTensor& output : steps_[i].answer) {
        output.name = second_models()[i - 1].prefix + output.name;
        all.push_back(std::move(output));
      }
    }
    if (request_.outputs.empty()) return all;
    Outputs requested;
    for (const models::RequestedOutput& wanted : request_.outputs) {
      requested.push_back(
          std::move(*std::ranges::find(all, wanted.name, &models::WireTensor::name)));
    }
    return requested;
  }

  models::Parameters tasks() const override {
    models::Parameters tasks = {{"task", std::string(task())}};
    for (const SecondModel& second : second_models()) {
      tasks[second.prefix + "task"] = std::string(second.model->frame_entry()->task());
    }
    return tasks;
  }

 private:
  // One model's part.
  struct Step {
    std::vector<FrameCut> pictures;
    Outputs answer;
  };

  const models::LoadedModel& first() const { return *pipeline_->first(); }
  const std::vector<SecondModel>& second_models() const { return pipeline_->second_models(); }
  std::string_view task() const { return first().frame_entry()->task(); }
  const Backend& BackendOf(const models::LoadedModel& model) const {
    return request_.backend != nullptr ? *request_.backend : model.backend();
  }

  absl::Status ReadOutputs() const {
    if (request_.outputs.empty()) return absl::OkStatus();
    std::vector<models::TensorSpec> specs = pipeline_->frames()->outputs;
    if (request_.tracking != nullptr) specs.push_back({std::string(models::kTrackIds)});
    if (frames_.has_batch_axis && !MapNameOf(task()).empty()) {
      specs.push_back({std::string(kMapSizes)});
    }
    return models::FindFrameOutputs(request_.outputs, specs).status();
  }

  absl::Status PreparePass(const models::LoadedModel& model, const Look& look) {
    pass_.emplace(*model.frame_entry(), BackendOf(model), look, request_.reserve,
                  steps_[step_].pictures);
    return pass_->CutTiles();
  }

  absl::StatusOr<Stage> RunPass() {
    return device::Chain(pass_->Start(),
                         [this](const absl::Status& outcome) { return FinishPass(outcome); });
  }

  // Says which model an error is about, unless it is the one that the client named.
  absl::Status OfThisStep(const absl::Status& status) const {
    if (step_ == 0 || status.ok()) return status;
    return About("then " + Quoted(second_models()[step_ - 1].model->name()), status);
  }

  absl::StatusOr<Stage> FinishPass(const absl::Status& outcome) {
    RETURN_IF_ERROR(OfThisStep(outcome));
    absl::StatusOr<Outputs> found = pass_->TakeAnswer(step_ == 0 && spreads_masks_);
    RETURN_IF_ERROR(OfThisStep(found.status()));
    Outputs& answer = steps_[step_].answer;
    std::ranges::move(*found, std::back_inserter(answer));
    if (step_ == 0 && request_.tracking != nullptr) {
      RETURN_IF_ERROR(request_.tracking->Update(answer));
    }
    if (++step_ == steps_.size()) {
      // A reply that waits to be read must not hold them.
      for (models::Frame& frame : frames_.list) frame = {};
      return Stage::Finished();
    }
    const SecondModel& second = second_models()[step_ - 1];
    ChooseObjects(second, steps_[step_]);
    RETURN_IF_ERROR(PreparePass(*second.model, second.look));
    return RunPass();
  }

  // The best come first in a detector's answer, so those are the ones within the bound.
  void ChooseObjects(const SecondModel& second, Step& step) {
    const Step& detector = steps_[second.detector];
    const Objects objects(detector.answer);
    const settings::Then& spec = second.cutter.spec();
    std::vector<int32_t> chosen;
    std::vector<uint8_t> is_cut(detector.pictures.size());
    std::map<const models::Frame*, int> counts;
    int64_t tiles = 0;
    for (int index = 0; index < std::ssize(objects.pictures); ++index) {
      if (!second.cutter.Wants(objects, index)) continue;
      models::Frame* frame = detector.pictures[objects.pictures[index]].frame;
      const Cut cut = second.cutter.CutOf(objects, index, frame->format);
      const int64_t more_tiles = second.look.tiling ? second.look.tiling->CutsFor(cut) : 0;
      if (counts[frame] == spec.max_objects() || tiles + more_tiles > kMaxTiles) {
        is_cut[objects.pictures[index]] = 1;
      } else if (objects.track_ids.empty() || spec.every() == 1 ||
                 request_.tracking->IsDue(spec.model(), objects.track_ids[index], spec.every())) {
        ++counts[frame];
        tiles += more_tiles;
        chosen.push_back(index);
        step.pictures.push_back({frame, cut});
      }
    }
    step.answer = {
        models::ToWire(std::string(kChosenObjects), DType::kInt32, {std::ssize(chosen)}, chosen),
        models::ToWire(std::string(kCutShort), DType::kBool, {std::ssize(is_cut)}, is_cut)};
  }

  const std::shared_ptr<const Pipeline> pipeline_;
  models::Request request_;
  Look look_;
  models::Frames frames_;
  bool spreads_masks_ = false;

  std::vector<Step> steps_ = std::vector<Step>(1 + second_models().size());
  size_t step_ = 0;
  std::optional<PicturePass> pass_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<models::InferJob>> NewPipelineJob(
    std::shared_ptr<const Pipeline> pipeline, models::Request request) {
  auto job = std::make_unique<PipelineJob>(std::move(pipeline), std::move(request));
  RETURN_IF_ERROR(job->Read());
  return job;
}

}  // namespace convlane::pipelines
