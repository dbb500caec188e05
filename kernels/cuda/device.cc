#include "kernels/cuda/device.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/cuda/launch.h"
#include "kernels/cuda/probe.h"
#include "kernels/ops/arithmetic.h"
#include "kernels/ops/program.h"

namespace convlane::cuda {
namespace {

template <auto kDestroy>
struct Destroy {
  void operator()(auto* handle) const { kDestroy(handle); }
};

template <class Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<kDestroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;
using GraphExec = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;
using Nodes = std::vector<cudaGraphNode_t>;

// Captures `launch` behind `after`, and returns the nodes that its successors must follow.
absl::StatusOr<Nodes> CaptureAfter(const Launch& launch, Nodes after, cudaStream_t stream) {
  std::ranges::sort(after);
  after.erase(std::ranges::unique(after).begin(), after.end());
  RETURN_IF_ERROR(
      ToStatus(cudaStreamUpdateCaptureDependencies(stream, after.data(), nullptr, after.size(),
                                                   cudaStreamSetCaptureDependencies),
               "ordering a graph's launches"));
  RETURN_IF_ERROR(launch.run(stream));

  cudaStreamCaptureStatus status{};
  const cudaGraphNode_t* last = nullptr;
  const cudaGraphEdgeData* edges = nullptr;
  size_t count = 0;
  RETURN_IF_ERROR(
      ToStatus(cudaStreamGetCaptureInfo(stream, &status, nullptr, nullptr, &last, &edges, &count),
               "capturing a launch"));
  return Nodes(last, last + count);
}

// One stream captures every branch, for its dependencies are set anew before each launch. The
// driver makes an edge programmatic where it joins two kernels and the second one allows it.
absl::StatusOr<Graph> Capture(const std::vector<Launch>& launches, cudaStream_t stream) {
  // Thread-local, so that other threads may go on allocating.
  RETURN_IF_ERROR(ToStatus(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal),
                           "starting a graph"));
  cudaGraph_t graph = nullptr;
  absl::Cleanup abandon = [&] {
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    cudaGetLastError();
  };
  std::vector<Nodes> ends;
  for (const Launch& launch : launches) {
    Nodes after;
    for (const int earlier : launch.after) {
      after.insert(after.end(), ends[earlier].begin(), ends[earlier].end());
    }
    ASSIGN_OR_RETURN(Nodes end, CaptureAfter(launch, std::move(after), stream));
    ends.push_back(std::move(end));
  }
  std::move(abandon).Cancel();
  RETURN_IF_ERROR(ToStatus(cudaStreamEndCapture(stream, &graph), "ending a graph"));
  return Graph(graph);
}

struct GraphRecording final : Recording {
  explicit GraphRecording(cudaGraphExec_t graph) : graph(graph) {}

  GraphExec graph;
};

class StreamQueue final : public Queue {
 public:
  StreamQueue(Stream stream, std::array<Event, kMarks> marks)
      : stream_(std::move(stream)), marks_(std::move(marks)) {}

  absl::Status Copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    return ToStatus(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_.get()), "copying");
  }

  absl::StatusOr<std::unique_ptr<Recording>> Record(std::vector<Launch> launches) override {
    ASSIGN_OR_RETURN(const Graph graph, Capture(launches, stream_.get()));
    cudaGraphExec_t ready = nullptr;
    RETURN_IF_ERROR(ToStatus(cudaGraphInstantiate(&ready, graph.get()), "instantiating a graph"));
    return std::make_unique<GraphRecording>(ready);
  }

  absl::Status Replay(const Recording& recording) override {
    const GraphExec& graph = static_cast<const GraphRecording&>(recording).graph;
    return ToStatus(cudaGraphLaunch(graph.get(), stream_.get()), "launching a graph");
  }

  absl::Status Mark(int mark) override {
    return ToStatus(cudaEventRecord(marks_[mark].get(), stream_.get()), "noting the time");
  }

  absl::Status Wait() override {
    return ToStatus(cudaStreamSynchronize(stream_.get()), "running queued work");
  }

  absl::StatusOr<double> MicrosBetween(int first_mark, int second_mark) override {
    float millis = 0;
    RETURN_IF_ERROR(
        ToStatus(cudaEventElapsedTime(&millis, marks_[first_mark].get(), marks_[second_mark].get()),
                 "reading the time"));
    return millis * 1e3;
  }

 private:
  Stream stream_;
  std::array<Event, kMarks> marks_;
};

absl::StatusOr<Memory> AllocateWith(cudaError_t (*allocate)(void**, size_t),
                                    cudaError_t (*release)(void*), int64_t bytes,
                                    std::string_view kind) {
  void* memory = nullptr;
  RETURN_IF_ERROR(
      ToStatus(allocate(&memory, RoundUp(std::max<int64_t>(bytes, 1), kBufferAlignment)),
               absl::StrCat("allocating ", bytes, " bytes of ", kind, " memory")));
  return Memory(static_cast<std::byte*>(memory), release);
}

class GpuDevice final : public Device {
 public:
  explicit GpuDevice(std::string name) : name_(std::move(name)) {}

  std::string name() const override { return name_; }
  bool is_host() const override { return false; }

  absl::StatusOr<MemoryUse> memory_use() const override {
    size_t free = 0;
    size_t total = 0;
    RETURN_IF_ERROR(ToStatus(cudaMemGetInfo(&free, &total), "reading the memory in use"));
    return MemoryUse{.used_bytes = static_cast<int64_t>(total - free),
                     .total_bytes = static_cast<int64_t>(total)};
  }

  absl::StatusOr<Memory> Allocate(int64_t bytes) override {
    return AllocateWith(cudaMalloc, cudaFree, bytes, "GPU");
  }

  absl::StatusOr<Memory> AllocatePinned(int64_t bytes) override {
    return AllocateWith(cudaMallocHost, cudaFreeHost, bytes, "pinned");
  }

  absl::StatusOr<std::unique_ptr<Queue>> NewQueue() override {
    cudaStream_t handle = nullptr;
    RETURN_IF_ERROR(
        ToStatus(cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking), "making a stream"));
    Stream stream(handle);
    std::array<Event, Queue::kMarks> marks;
    for (Event& mark : marks) {
      cudaEvent_t event = nullptr;
      RETURN_IF_ERROR(ToStatus(cudaEventCreate(&event), "making an event"));
      mark.reset(event);
    }
    return std::make_unique<StreamQueue>(std::move(stream), std::move(marks));
  }

 private:
  std::string name_;
};

int SharedBytesPerBlock(int capability) {
  if (capability < 80) return 64 * 1024;
  if (capability == 80 || capability == 87) return 163 * 1024;
  return capability < 90 || capability >= 120 ? 99 * 1024 : 227 * 1024;
}

absl::Status Available(cudaError_t error) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();
  // The runtime gives one error for a driver that is missing and for one that is too old.
  return absl::UnavailableError(
      error == cudaErrorInsufficientDriver
          ? "no NVIDIA driver of version 580 or newer is installed"
          : absl::StrCat("the GPU cannot be used: ", cudaGetErrorString(error)));
}

}  // namespace

absl::StatusOr<Gpu> OpenGpu() {
  cudaDeviceProp properties{};
  RETURN_IF_ERROR(Available(cudaGetDeviceProperties(&properties, 0)));
  cudaFuncAttributes code{};
  RETURN_IF_ERROR(Available(cudaFuncGetAttributes(&code, ProbeKernel())));
  const bool has_wgmma = code.maxThreadsPerBlock == kProbeThreadsWithWgmma;
  const Target target{.capability = properties.major * 10 + properties.minor,
                      .multiprocessors = properties.multiProcessorCount,
                      .shared_bytes_per_block = static_cast<int>(properties.sharedMemPerBlockOptin),
                      .l2_bytes = properties.l2CacheSize,
                      .conv_path = has_wgmma ? ConvPath::kWgmma : ConvPath::kMma};
  return Gpu{.device = std::make_unique<GpuDevice>(properties.name),
             .target = LimitedTo(target, code.ptxVersion)};
}

Target LimitedTo(Target target, int capability) {
  if (capability >= target.capability) return target;
  target.capability = capability;
  target.shared_bytes_per_block =
      std::min(target.shared_bytes_per_block, SharedBytesPerBlock(capability));
  target.conv_path = std::max(target.conv_path, ConvPath::kMma);
  return target;
}

}  // namespace convlane::cuda
