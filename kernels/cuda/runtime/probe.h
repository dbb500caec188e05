// A kernel that is never launched. Its attributes tell which of our code the driver chose.
#pragma once

namespace convlane::cuda {

// The probe's limit on threads in sm_90a code, and in no other: its version cannot tell 90a
// from 90.
inline constexpr int kProbeThreadsWithWgmma = 128;

const void* ProbeKernel();

}  // namespace convlane::cuda
