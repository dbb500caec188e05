// Requests that hold frames.
#pragma once

#include <memory>
#include <string>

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
  // Tries the network through `tensors`, and refuses settings that it
  // contradicts.
  static absl::StatusOr<std::shared_ptr<const FrameEntry>> Make(
      std::shared_ptr<const Network> network, Decoders& decoders, const Settings& settings,
      const TensorEntry& tensors, const Backend& backend);

  FrameEntry(std::shared_ptr<const Network> network, Decoders& decoders,
             const FrameFitting& fitting, std::string_view task,
             std::unique_ptr<const Answerer> answerer, int max_frames);

  const Signature& signature() const { return signature_; }
  std::string Describe() const;
  absl::StatusOr<std::unique_ptr<InferJob>> NewJob(Request request, const Backend& backend) const;
  std::shared_ptr<device::Batcher> TypicalBatcher(const Backend& backend) const;

 private:
  class Job;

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

}  // namespace convlane::models
