// The host as a Device. Its queues do their work at once, on the calling thread and OpenMP's.
#pragma once

#include <memory>

#include "kernels/backend/device.h"

namespace convlane::cpu {

std::unique_ptr<Device> MakeDevice();

}  // namespace convlane::cpu
