// Latency against load, as a picture.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/load/measurement.h"

namespace convlane::load {

// An SVG document with p50, p90 and p99 on a logarithmic axis. The load is the number of cameras in
// open loop, and the rate that was reached in closed loop.
std::string LatencyChart(std::string_view title, std::vector<Measurement> measurements,
                         std::optional<double> max_p99_ms);

}  // namespace convlane::load
