// A model's reply, as `convlane infer` shows and saves it.
#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "client/files/output_guard.h"
#include "client/results/summary.h"

namespace convlane::command {

using results::ClassShares;
using results::FrameFindings;
using results::Result;
using results::TensorSummary;

std::string ToText(const Result& result);

struct Destination {
  std::filesystem::path path;  // Empty to save nothing.
  std::string owner;           // As `guard` takes it.
  OutputGuard* guard = nullptr;
};

// Under a picture's name, findings and class maps are drawn on the request's frame. Several raw
// outputs go to NAME.OUTPUT.npy.
absl::Status Save(const Destination& destination, const std::string& task,
                  const client::InferRequest& request, const client::InferReply& reply);

}  // namespace convlane::command
