// What a load test offers a server, and what it finds.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace convlane::load {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

struct Load {
  int clients = 1;
  // Open loop: each client is a camera that sends at this rate, whatever the server does.
  // Closed loop, without it: each sends its next frame when the last is answered.
  std::optional<double> fps;
  bool streaming = false;  // A stream for each client, in place of a call for each frame.
  int connections = 256;   // At most; clients share them only beyond that.
  Seconds warmup{1};       // Sent, but not measured.
  Seconds duration{10};
};

inline constexpr std::array kPercentiles = {50.0, 90.0, 99.0, 99.9};

// The stages that convlane's server times; "total" spans the others.
inline constexpr auto kStages = std::to_array<std::string_view>(
    {"queue", "decode", "prepare", "upload", "compute", "download", "total"});
using StageTimes = std::array<double, kStages.size()>;

struct Measurement {
  struct Errors {
    int64_t count = 0;
    std::string first_message;
  };

  double p99_ms() const { return percentiles_ms[2]; }
  int64_t failed() const { return sent - answered - dropped; }
  double loss_percent() const { return sent == 0 ? 0 : 100.0 * (sent - answered) / sent; }

  Load load;
  // Of the frames that were due in the measured time.
  int64_t sent = 0;
  int64_t answered = 0;
  int64_t dropped = 0;                   // A newer frame took their place.
  std::map<std::string, Errors> errors;  // By gRPC status.
  // Of those answered, from when each was due until its reply.
  std::array<double, kPercentiles.size()> percentiles_ms = {};
  double mean_ms = 0;
  double max_ms = 0;
  std::optional<StageTimes> server_mean_ms;

  // Good replies that arrived in the measured time. A backlog answered later does not count.
  double frames_per_second = 0;

  // The tester itself.
  double send_lag_p99_ms = 0;  // From when a frame was due until it went to gRPC.
  double cpu_cores = 0;        // Its processor time, over the time that it ran.
  int available_cores = 1;
};

}  // namespace convlane::load
