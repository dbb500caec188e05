// `convlane load`
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/command/commands.h"
#include "client/command/guarded_files.h"
#include "client/command/json.h"
#include "client/command/load_subject.h"
#include "client/command/terminal.h"
#include "client/draw/text.h"
#include "client/files/files.h"
#include "client/files/inputs.h"
#include "client/load/chart.h"
#include "client/load/run.h"

namespace convlane::command {
namespace {

using load::Measurement;

std::string Heading(bool open_loop) {
  std::string line = absl::StrFormat("%7s %10s", open_loop ? "cameras" : "clients", "frames/s");
  for (const double percentile : load::kPercentiles) {
    absl::StrAppendFormat(&line, " %9s", absl::StrFormat("p%g ms", percentile));
  }
  return line + absl::StrFormat(" %9s %7s %7s\n", "max ms", "failed", "dropped");
}

std::string Describe(const Measurement& run, const load::Objectives& objectives) {
  std::string text = absl::StrFormat("%7d %10.1f", run.load.clients, run.frames_per_second);
  const auto add_latency = [&](double ms) {
    absl::StrAppendFormat(&text, " %9s", run.answered == 0 ? "-" : absl::StrFormat("%.3f", ms));
  };
  for (const double ms : run.percentiles_ms) add_latency(ms);
  add_latency(run.max_ms);
  absl::StrAppendFormat(&text, " %7d %7d\n", run.failed(), run.dropped);

  const auto add_line = [&](const auto&... parts) {
    absl::StrAppend(&text, "        ", Printable(absl::StrCat(parts...)), "\n");
  };
  if (run.sent == 0) add_line("no frame was due in the measured time; raise --duration");
  if (const auto& stages = run.server_mean_ms) {
    std::string split;
    for (size_t i = 0; i + 1 < stages->size(); ++i) {
      if ((*stages)[i] == 0) continue;
      absl::StrAppendFormat(&split, ", %s %.3f", load::kStages[i], (*stages)[i]);
    }
    add_line(absl::StrFormat("mean %.3f ms; in the server %.3f", run.mean_ms, stages->back()),
             split);
  }
  for (const auto& [status, errors] : run.errors) {
    add_line(errors.count, " ", status, ": ", errors.first_message);
  }
  if (const auto reason = load::TesterBottleneck(run)) {
    add_line("the tester may be the bottleneck: ", *reason);
  }
  for (const std::string& miss : load::Misses(run, objectives)) add_line("missed: ", miss);
  return text;
}

void ShowRun(double share, const Measurement& so_far) {
  ShowProgress(share, so_far.sent == 0 ? "warming up"
                                       : absl::StrFormat("%.0f frames/s, p99 %.2f ms, %d lost",
                                                         so_far.frames_per_second, so_far.p99_ms(),
                                                         so_far.sent - so_far.answered));
}

absl::Status CheckReportPaths(const ServerOptions& server, const LoadOptions& options,
                              std::span<const std::filesystem::path> inputs) {
  OutputGuard guard;
  ProtectFiles(server, options.chain, guard);
  for (const std::filesystem::path& input : inputs) guard.Protect(input);
  if (!options.json_path.empty()) {
    RETURN_IF_ERROR(guard.Claim(options.json_path, "--json"));
  }
  return options.svg_path.empty() ? absl::OkStatus() : guard.Claim(options.svg_path, "--svg");
}

}  // namespace

absl::StatusOr<bool> RunLoad(const ServerOptions& server, const LoadOptions& options) {
  ASSIGN_OR_RETURN(const std::vector<std::filesystem::path> inputs,
                   ListInputs(options.inputs, Note));
  RETURN_IF_ERROR(CheckReportPaths(server, options, inputs));
  ASSIGN_OR_RETURN(const LoadSubject subject, PrepareLoad(server, options, inputs));
  const bool open_loop = options.search || !options.cameras.empty();
  const std::string title = absl::StrCat(subject.name, ": ", subject.payload,
                                         options.load.streaming ? ", streaming" : ", unary");
  Print(absl::StrCat(Printable(title), "\n", Heading(open_loop)));

  LoadReport report{subject.name, subject.payload, options.objectives};
  // The files are written after each run, so that an interrupted sweep keeps what it measured.
  const auto save = [&]() -> absl::Status {
    if (!options.json_path.empty()) {
      RETURN_IF_ERROR(WriteFile(options.json_path, ToJson(report)));
    }
    if (options.svg_path.empty()) return absl::OkStatus();
    return WriteFile(options.svg_path,
                     load::LatencyChart(title, report.runs, options.objectives.max_p99_ms));
  };
  const auto holds = [&](int clients) -> absl::StatusOr<bool> {
    load::Load load = options.load;
    load.clients = clients;
    if (open_loop) load.fps = options.fps;
    ASSIGN_OR_RETURN(const Measurement run,
                     load::Run(server.connection, subject.workload, load, ShowRun));
    Print(Describe(run, options.objectives));
    const bool held = run.answered > 0 && load::Misses(run, options.objectives).empty();
    report.passed = report.passed && held;
    report.runs.push_back(run);
    RETURN_IF_ERROR(save());
    return held;
  };

  if (!options.search) {
    for (const int clients : open_loop ? options.cameras : options.concurrency) {
      RETURN_IF_ERROR(holds(clients).status());
    }
    return report.passed;
  }
  ASSIGN_OR_RETURN(const int most,
                   load::SearchMostClients(options.cameras.empty() ? 1 : options.cameras[0],
                                           options.max_cameras, holds));
  Print(absl::StrFormat("Most cameras at %g frames/s with p99 within %g ms: %d%s\n", options.fps,
                        *options.objectives.max_p99_ms, most,
                        most == options.max_cameras ? " (the search's limit)" : ""));
  report.most_cameras = most;
  report.passed = most > 0;
  RETURN_IF_ERROR(save());
  return report.passed;
}

}  // namespace convlane::command
