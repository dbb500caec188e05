#include "server/logging.h"

#include <iostream>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "absl/base/no_destructor.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_entry.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace convlane {
namespace {

// Names and paths may hold anything. They must neither pass for an entry nor command a terminal.
std::string Printable(std::string_view message) {
  std::string text;
  for (const char letter : message) {
    if (letter == '\n') {
      text += "\n    ";
    } else if (absl::ascii_iscntrl(letter)) {
      text += absl::CHexEscape({&letter, 1});
    } else {
      text += letter;
    }
  }
  return text;
}

class Sink : public absl::LogSink {
 public:
  explicit Sink(bool json) : json_(json) {}

  void Send(const absl::LogEntry& entry) override {
    const std::string time =
        absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", entry.timestamp(), absl::UTCTimeZone());
    const char* level = absl::LogSeverityName(entry.log_severity());
    if (!json_) {
      std::cerr << absl::StrCat(time, " ", level, " ", Printable(entry.text_message()), "\n")
                << entry.stacktrace();
      return;
    }
    const nlohmann::json line = {
        {"time", time}, {"level", level}, {"message", entry.text_message()}};
    std::cerr << line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
  }

 private:
  bool json_;
};

}  // namespace

void StartLogging(bool json) {
  static absl::NoDestructor<Sink> sink(json);
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  absl::AddLogSink(sink.get());
}

}  // namespace convlane
