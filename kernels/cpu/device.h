// The host as a Device. A queue's calls return when their work is done, and recordings take turns
// at all the cores.
#pragma once

#include <memory>

#include "kernels/backend/device.h"

namespace convlane::cpu {

std::unique_ptr<Device> MakeDevice();

}  // namespace convlane::cpu
