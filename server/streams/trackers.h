// Puts a stream's trackers between a detector and its reply.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "server/core/admission.h"
#include "server/models/model.h"

namespace convlane::streams {

// One stream's: a tracker for each model. One thread at a time uses it.
class Trackers {
 public:
  Trackers(core::Admission& admission, std::shared_ptr<core::Admission::Account> account)
      : admission_(admission), account_(std::move(account)) {}

  // Makes `request` update the model's tracker. The earlier such request must have been answered.
  absl::Status Attach(const models::Model& model, int64_t frame_number, models::Request& request);

 private:
  struct Admitted;
  class FrameTracking;

  core::Admission& admission_;
  const std::shared_ptr<core::Admission::Account> account_;
  std::map<std::string, std::shared_ptr<Admitted>> by_model_;
};

}  // namespace convlane::streams
