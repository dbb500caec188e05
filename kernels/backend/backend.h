// A way to run programs: cuda, cudnn or cpu.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "kernels/backend/device.h"
#include "kernels/backend/task.h"
#include "kernels/ops/program.h"

namespace convlane {

// Thread-safe. It outlives the tasks that it compiles.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string_view name() const = 0;
  virtual Device& device() const = 0;
  virtual LayoutRules layout_rules() const = 0;

  // Takes every operation on any views, through temporaries where a kernel needs another layout
  // or type. It may do several steps in one task.
  virtual absl::StatusOr<Compiled> Compile(Program program) const = 0;
};

}  // namespace convlane
