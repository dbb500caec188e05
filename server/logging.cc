#include "server/logging.h"

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_entry.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "server/line_writer.h"

namespace convlane {
namespace {

constexpr std::chrono::seconds kPatience(1);

// Names and paths may hold anything. They must neither pass for an entry nor command a terminal.
std::string Printable(std::string_view message) {
  std::string text;
  for (const char letter : message) {
    if (text.ends_with('\xC2') && (letter & 0xE0) == 0x80) {  // The controls from U+0080 on.
      text.pop_back();
      text += absl::CHexEscape(std::string{'\xC2', letter});
    } else if (letter == '\n') {
      text += "\n    ";
    } else if (absl::ascii_iscntrl(letter)) {
      text += absl::CHexEscape({&letter, 1});
    } else {
      text += letter;
    }
  }
  return text;
}

class Log : public absl::LogSink {
 public:
  explicit Log(const LogOptions& options) : options_(options) {}

  void Send(const absl::LogEntry& entry) override {
    if (entry.log_severity() < options_.level) return;
    // A fatal entry comes twice, the second time with the stack.
    const std::string_view stack = entry.stacktrace();
    errors_.Add(Format(entry.log_severity(), stack.empty() ? entry.text_message() : stack));
    if (entry.log_severity() == absl::LogSeverity::kFatal) Flush();
  }

  void Flush() override { errors_.Flush(kPatience); }

  void Announce(std::string_view line) {
    if (options_.json) return errors_.Add(Format(absl::LogSeverity::kInfo, line));
    Flush();  // Whoever waits for the line then finds what was logged before it.
    (new LineWriter(STDOUT_FILENO, [](int64_t) { return ""; }))->Add(absl::StrCat(line, "\n"));
  }

 private:
  std::string Format(absl::LogSeverity severity, std::string_view message) const {
    const std::string time =
        absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone());
    const char* level = absl::LogSeverityName(severity);
    if (!options_.json) return absl::StrCat(time, " ", level, " ", Printable(message), "\n");
    const nlohmann::json line = {{"time", time}, {"level", level}, {"message", message}};
    return line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
  }

  const LogOptions options_;
  LineWriter& errors_ = *new LineWriter(STDERR_FILENO, [this](int64_t lines) {
    return Format(absl::LogSeverity::kError,
                  absl::StrCat("the log could not be written; entries lost: ", lines));
  });
};

Log* the_log = nullptr;

// Otherwise a client's socket could get the number of a closed stream, and the log with it.
void OpenClosedStreams() {
  int descriptor = 0;
  do {
    descriptor = open("/dev/null", O_RDWR);
  } while (descriptor >= 0 && descriptor <= STDERR_FILENO);
  if (descriptor >= 0) close(descriptor);
}

}  // namespace

void StartLogging(const LogOptions& options) {
  OpenClosedStreams();
  // A reader that has gone, or a file at its limit, then only fails the write.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // gRPC would apply it to the whole process's log. DEBUG only adds entries of gRPC's own.
  if (const char* verbosity = std::getenv("GRPC_VERBOSITY");
      verbosity != nullptr && !absl::EqualsIgnoreCase(verbosity, "DEBUG")) {
    unsetenv("GRPC_VERBOSITY");
  }
  the_log = new Log(options);
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfinity);
  absl::AddLogSink(the_log);
}

void Announce(std::string_view line) { the_log->Announce(line); }

void FlushLog() { the_log->Flush(); }

}  // namespace convlane
