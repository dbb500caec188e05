// Where the log goes: to standard error, as text or as a JSON object a line. No thread that logs
// waits for the log's reader.
#pragma once

#include <string_view>

#include "absl/base/log_severity.h"

namespace convlane {

struct LogOptions {
  bool json = false;
  absl::LogSeverity level = absl::LogSeverity::kInfo;  // The least that is written.
};

// Called once, before any other thread starts or any file is opened.
void StartLogging(const LogOptions& options);

// Whatever the level: on standard output, or as an entry if the log is JSON.
void Announce(std::string_view line);

// For the end of the process. It gives a reader that has stalled one second.
void FlushLog();

}  // namespace convlane
