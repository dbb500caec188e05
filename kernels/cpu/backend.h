// The cpu back end: oneDNN, threaded.
#pragma once

#include <memory>

#include "kernels/backend/backend.h"

namespace convlane::cpu {

std::unique_ptr<Backend> MakeBackend();

}  // namespace convlane::cpu
