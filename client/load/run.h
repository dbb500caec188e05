// Runs one load against a server.
#pragma once

#include <functional>

#include "absl/status/statusor.h"
#include "client/library/connection.h"
#include "client/load/measurement.h"

namespace convlane::load {

struct Workload;

// Called a few times a second on the caller's thread, with the share of the time that has passed.
using OnProgress = std::function<void(double share, const Measurement& so_far)>;

// Returns once every frame has been answered or has timed out. Frames that fail are counted; only
// a failure to connect is an error.
absl::StatusOr<Measurement> Run(const client::Connection& connection, const Workload& workload,
                                const Load& load, const OnProgress& on_progress);

}  // namespace convlane::load
