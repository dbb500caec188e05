// Requests that hold frames.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "server/answers/answerer.h"
#include "server/device/batcher.h"
#include "server/frames/decoders.h"
#include "server/frames/frame_fitting.h"
#include "server/models/tensor_entry.h"

namespace convlane::models {

// Thread-safe.
class FrameEntry : public std::enable_shared_from_this<FrameEntry> {
 public:
  // Tries the network through `tensors`, and refuses settings that it contradicts.
  static absl::StatusOr<std::shared_ptr<const FrameEntry>> Make(
      std::shared_ptr<const Network> network, Decoders& decoders, const Settings& settings,
      const TensorEntry& tensors, const Backend& backend);

  FrameEntry(std::shared_ptr<const Network> network, Decoders& decoders,
             const FrameFitting& fitting, std::string_view task,
             std::unique_ptr<const Answerer> answerer, int max_frames);

  const Signature& signature() const { return signature_; }
  std::string_view task() const { return task_; }
  const Answerer& answerer() const { return *answerer_; }
  const FrameFitting& fitting() const { return fitting_; }
  Decoders& decoders() const { return decoders_; }
  int max_frames() const { return max_frames_; }
  std::string Describe() const;
  absl::StatusOr<std::unique_ptr<InferJob>> NewJob(Request request, const Backend& backend) const;
  std::shared_ptr<device::Batcher> TypicalBatcher(const Backend& backend) const;

 private:
  class Job;
  friend class CutPass;

  bool is_batchable() const { return network_->model().batchable().ok(); }
  std::shared_ptr<device::Batcher> BatcherFor(const PrepareFrame& op, const Backend& backend,
                                              const Ending* ending = nullptr) const;

  std::shared_ptr<const Network> network_;
  Decoders& decoders_;
  FrameFitting fitting_;
  std::string_view task_;
  std::shared_ptr<const Answerer> answerer_;
  int max_frames_;  // In a request.
  Signature signature_;
  mutable device::BatcherCache batchers_{network_->context()};
};

// Fills row `index` of a batch's frame table.
void WriteFrameRow(device::BatchInputs& inputs, int index, const FrameRow& row,
                   const Question& question);
// As FindOutputs, for a request with frames.
absl::StatusOr<std::vector<int>> FindFrameOutputs(std::span<const RequestedOutput> requested,
                                                  std::span<const TensorSpec> specs);

}  // namespace convlane::models
