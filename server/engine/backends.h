// The back ends of this process, by name.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/backend/backend.h"
#include "kernels/cuda/backend.h"

namespace convlane::engine {

// Thread-safe. It outlives every plan built on its back ends.
class Backends {
 public:
  static constexpr std::array<std::string_view, 3> kNames = {"cuda", "cudnn", "cpu"};

  explicit Backends(cuda::Options cuda_options = {}) : cuda_options_(cuda_options) {}

  // Starts the back end on first use. `name` is one of kNames, or "auto" for the first of them that
  // is present. One that is absent is UNAVAILABLE, with the reason; any other name is
  // INVALID_ARGUMENT.
  absl::StatusOr<const Backend*> Get(std::string_view name);

 private:
  struct Slot {
    std::once_flag started;
    absl::StatusOr<std::unique_ptr<Backend>> backend;
  };

  cuda::Options cuda_options_;
  std::array<Slot, kNames.size()> slots_;
};

}  // namespace convlane::engine
