#include "server/models/cut_pass.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/status/status_macros.h"
#include "server/device/chain.h"
#include "server/models/network_job.h"

namespace convlane::models {
namespace {

FrameFormat FittedFormat(const FrameCut& part) {
  FrameFormat format = part.cut.FormatIn(part.frame->format);
  if (part.fitted_as) {
    format.width = part.fitted_as->width;
    format.height = part.fitted_as->height;
  }
  return format;
}

void EndAt(int side, AxisPlacement& axis) {
  // The slack keeps a whole number that was rounded up from counting as one more.
  const double pixels = std::ceil(side / axis.exact_step - 1e-6);
  axis.end = std::min(axis.end, axis.begin + static_cast<int>(pixels));
}

// Frame `index` of results that are for `frames`. It shares their bytes.
std::vector<Tensor> ResultsOf(int64_t index, int64_t frames, std::span<const Tensor> results) {
  std::vector<Tensor> parts(results.begin(), results.end());
  for (Tensor& part : parts) {
    if (frames == 1 || part.shape().empty() || part.shape()[0] != frames) continue;
    Dims shape = part.shape();
    shape[0] = 1;
    const TensorType type = *TensorType::Make(part.dtype(), shape);
    const auto whole = std::make_shared<Tensor>(part);
    part = Tensor(type, {whole, whole->mutable_bytes().data() + index * type.bytes()});
  }
  return parts;
}

}  // namespace

class CutPass::BatchJob : public NetworkJob {
 public:
  BatchJob(CutPass& pass, std::shared_ptr<device::Batcher> batcher, const PrepareFrame& op,
           std::span<const int> cuts)
      : NetworkJob(nullptr, pass.entry_.batchers_, std::move(batcher),
                   pass.entry_.is_batchable() ? static_cast<int>(cuts.size()) : 1),
        pass_(pass),
        op_(op),
        cuts_(cuts) {}

 private:
  FrameRow OwnRow(const FrameCut& part) const {
    FrameRow row{.format = part.cut.FormatIn(part.frame->format),
                 .placement = pass_.entry_.fitting().PlacementOf(FittedFormat(part), op_)};
    if (part.fitted_as) {
      EndAt(part.cut.width, row.placement.x);
      EndAt(part.cut.height, row.placement.y);
    }
    return row;
  }

  absl::Status Upload(device::BatchInputs& inputs, int first_item) override {
    for (const int index : cuts_) {
      const FrameCut& part = pass_.cuts_[index];
      Frame& frame = *part.frame;
      RETURN_IF_ERROR(frame.MakeResident(inputs.transfer()));
      WriteFrameRow(inputs, first_item++,
                    part.cut.RowIn(frame.resident.get(), frame.format, OwnRow(part).placement),
                    pass_.question_);
    }
    return absl::OkStatus();
  }

  Answer MakeAnswer(std::span<const Tensor> results) override {
    const int frames = pass_.entry_.is_batchable() ? items() : pass_.entry_.max_frames();
    int64_t bytes = 0;
    for (int64_t i = 0; const int index : cuts_) {
      const Seen seen{{OwnRow(pass_.cuts_[index])}, true, op_.width, op_.height};
      ASSIGN_OR_RETURN(pass_.answers_[index],
                       pass_.question_.answer(seen, ResultsOf(i++, frames, results)));
      for (const WireTensor& output : pass_.answers_[index]) bytes += std::ssize(output.data);
    }
    RETURN_IF_ERROR(pass_.reserve_(bytes));
    return std::vector<WireTensor>();
  }

  CutPass& pass_;
  PrepareFrame op_;
  std::span<const int> cuts_;
};

CutPass::CutPass(const FrameEntry& entry, const Backend& backend, const Question& question,
                 const Reserve& reserve, std::vector<FrameCut> cuts)
    : entry_(entry),
      backend_(backend),
      question_(question),
      reserve_(reserve),
      cuts_(std::move(cuts)),
      answers_(cuts_.size()) {}

CutPass::~CutPass() = default;

absl::StatusOr<device::Stage> CutPass::Start() {
  for (int index = 0; index < std::ssize(cuts_); ++index) {
    const FrameFormat format = FittedFormat(cuts_[index]);
    PrepareFrame op = entry_.fitting().OpFor({&format, 1});
    if (cuts_[index].cut.is_warp) op.interpolation = PrepareFrame::Interpolation::kLinearWarp;
    auto group = std::ranges::find_if(groups_, [&](const Group& each) {
      return each.op.width == op.width && each.op.height == op.height &&
             each.op.interpolation == op.interpolation;
    });
    if (group == groups_.end()) group = groups_.insert(group, {op});
    group->cuts.push_back(index);
  }
  return RunNextBatch();
}

absl::StatusOr<device::Stage> CutPass::RunNextBatch() {
  job_ = nullptr;
  if (!groups_.empty() && started_ == groups_.back().cuts.size()) {
    groups_.pop_back();
    started_ = 0;
    demand_.reset();
  }
  if (groups_.empty()) return device::Stage::Finished();

  const Group& group = groups_.back();
  std::shared_ptr<device::Batcher> batcher =
      entry_.BatcherFor(group.op, backend_, question_.ending);
  if (!demand_) demand_.emplace(batcher, static_cast<int>(group.cuts.size()));
  // No more than a plan that is ready takes, so that no cut waits for a larger one to be built.
  const size_t most = entry_.is_batchable() ? batcher->max_batch() : entry_.max_frames();
  const auto cuts =
      std::span(group.cuts).subspan(started_, std::min(most, group.cuts.size() - started_));
  started_ += cuts.size();
  job_ = std::make_unique<BatchJob>(*this, std::move(batcher), group.op, cuts);
  return device::Chain(job_->Start(), [this](const absl::Status& outcome) {
    return outcome.ok() ? RunNextBatch() : outcome;
  });
}

}  // namespace convlane::models
