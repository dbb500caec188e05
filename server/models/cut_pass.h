// Runs one model on parts of frames, which stay on the device meanwhile.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/ops/vision/frame_cut.h"
#include "server/models/frame_entry.h"

namespace convlane::models {

struct FrameCut {
  Frame* frame = nullptr;
  Cut cut;
  // If set, the cut is fitted as the top left of a frame of this size, whose rest is padding.
  std::optional<ImageSize> fitted_as;
};

// Its arguments and the frames outlive it.
class CutPass {
 public:
  CutPass(const FrameEntry& entry, const Backend& backend, const Question& question,
          const Reserve& reserve, std::vector<FrameCut> cuts);
  ~CutPass();

  // Cuts that have the same input size run together, in batches that other jobs share.
  absl::StatusOr<device::Stage> Start();
  // For each cut: its answer in its own pixels, as for a batch of one frame.
  std::vector<std::vector<WireTensor>> TakeAnswers() { return std::move(answers_); }

 private:
  class BatchJob;

  // The cuts that one plan's input suits.
  struct Group {
    PrepareFrame op;
    std::vector<int> cuts;
  };

  absl::StatusOr<device::Stage> RunNextBatch();

  const FrameEntry& entry_;
  const Backend& backend_;
  const Question& question_;
  const Reserve& reserve_;
  const std::vector<FrameCut> cuts_;
  std::vector<std::vector<WireTensor>> answers_;

  std::vector<Group> groups_;  // The last is under way.
  size_t started_ = 0;         // Of its cuts.
  // Counts them all as waiting, so that the batcher builds a plan that takes them at once.
  std::optional<device::Batcher::Entry> demand_;
  std::unique_ptr<BatchJob> job_;
};

}  // namespace convlane::models
