// Starts the back ends that this build has.
#pragma once

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/backend/backend.h"
#include "kernels/cuda/backend.h"

namespace convlane::engine {

// `name` is one of Backends::kNames. It stands alone in its file, so that the tests can link the
// whole server with a pretend GPU in its place.
absl::StatusOr<std::unique_ptr<Backend>> StartBackend(std::string_view name,
                                                      const cuda::Options& options);

}  // namespace convlane::engine
