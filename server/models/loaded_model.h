// Makes a Model of an ONNX file and its settings.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/models/frame_entry.h"
#include "server/models/model.h"
#include "server/models/network.h"
#include "server/models/tensor_entry.h"
#include "server/settings/settings.h"

namespace convlane::models {

class LoadedModel : public Model {
 public:
  struct Source {
    std::string name;
    int64_t version = 1;
  };

  static absl::StatusOr<std::shared_ptr<const LoadedModel>> Load(device::Context& context,
                                                                 Decoders& decoders, Source source,
                                                                 onnx::Model model,
                                                                 const Settings& settings);

  const std::string& name() const override { return source_.name; }
  int64_t version() const override { return source_.version; }
  const Signature& tensors() const override { return tensor_signature_; }
  const Signature* frames() const override { return frames_ ? &frame_signature_ : nullptr; }
  absl::StatusOr<std::unique_ptr<InferJob>> NewJob(Request request) const override;

  bool TakesAsFrame(const Request& request) const { return frames_ && HoldsFrame(request); }
  const FrameEntry* frame_entry() const { return frames_.get(); }  // Null if it takes none.
  const Backend& backend() const { return *backend_; }
  const settings::Model& settings() const { return settings_; }

  // "cuda, FP16; frames: BGR 416x416, ..."
  std::string Summary() const;
  // What the settings or the metadata say that has no effect.
  const std::vector<std::string>& ignored() const { return ignored_; }
  const onnx::Model& onnx_model() const { return network_->model(); }
  bool has_open_sizes() const;  // In its tensors, axis 0 apart.
  // The plan for one frame or, if it takes none, for tensors of a typical size.
  absl::StatusOr<std::string> DescribePlan() const;

 private:
  explicit LoadedModel(Source source) : source_(std::move(source)) {}

  absl::Status AddEntries(const Settings& given, Decoders& decoders);
  void AddSignatures();
  bool HoldsFrame(const Request& request) const;

  Source source_;
  settings::Model settings_;
  const Backend* backend_ = nullptr;
  std::shared_ptr<const Network> network_;
  std::shared_ptr<const TensorEntry> tensors_;
  std::shared_ptr<const FrameEntry> frames_;
  std::string calibration_note_;
  std::string why_tensors_only_;  // Though its metadata names a task.
  Signature tensor_signature_;
  Signature frame_signature_;
  std::vector<std::string> ignored_;
};

}  // namespace convlane::models
