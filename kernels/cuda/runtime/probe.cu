#include "kernels/cuda/runtime/probe.h"

namespace convlane::cuda {
namespace {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int kThreads = kProbeThreadsWithWgmma;
#else
constexpr int kThreads = 2 * kProbeThreadsWithWgmma;
#endif

__global__ void __launch_bounds__(kThreads) Probe() {}

}  // namespace

const void* ProbeKernel() { return reinterpret_cast<const void*>(Probe); }

}  // namespace convlane::cuda
