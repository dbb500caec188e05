// Everything that the command writes as JSON. Each function gives a text with its line end.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "client/library/inference.h"
#include "client/load/measurement.h"
#include "client/load/verdict.h"

namespace convlane::command {

struct ModelEntry {
  client::ModelStatus status;
  client::ModelInfo info;  // If it is ready.
};

struct LoadReport {
  std::string subject;  // The model's name, or the operations.
  std::string payload;
  load::Objectives objectives;
  std::vector<load::Measurement> runs;
  std::optional<int> most_cameras;  // What a search found.
  bool passed = true;
};

// One line about one of many files.
std::string ToJsonLine(const std::string& file, const absl::StatusOr<client::Answers>& answers);
std::string ToJson(std::span<const ModelEntry> models);
std::string ToJson(const LoadReport& report);

}  // namespace convlane::command
