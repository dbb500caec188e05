// Owners of CUDA's handles.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

#include "absl/status/status_macros.h"
#include "absl/status/statusor.h"
#include "kernels/cuda/runtime/launch.h"

namespace convlane::cuda {

template <auto kDestroy>
struct Destroy {
  void operator()(auto* handle) const { kDestroy(handle); }
};

template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<kDestroy>>;

using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;
using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;

// The lower `priority` is, the sooner its kernels get the multiprocessors that come free.
inline absl::StatusOr<OwnedStream> NewStream(int priority = 0) {
  cudaStream_t stream = nullptr;
  RETURN_IF_ERROR(ToStatus(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority),
                           "making a stream"));
  return OwnedStream(stream);
}

inline absl::StatusOr<OwnedEvent> NewEvent(unsigned flags = cudaEventDefault) {
  cudaEvent_t event = nullptr;
  RETURN_IF_ERROR(ToStatus(cudaEventCreateWithFlags(&event, flags), "making an event"));
  return OwnedEvent(event);
}

inline constexpr unsigned kForSleeping = cudaEventBlockingSync | cudaEventDisableTiming;

// As cudaStreamSynchronize, which would spin. `event` is made kForSleeping.
inline cudaError_t SleepUntilIdle(cudaStream_t stream, cudaEvent_t event) {
  const cudaError_t error = cudaEventRecord(event, stream);
  return error != cudaSuccess ? error : cudaEventSynchronize(event);
}

}  // namespace convlane::cuda
