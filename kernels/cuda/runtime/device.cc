#include "kernels/cuda/runtime/device.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <deque>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/cuda/runtime/heap.h"
#include "kernels/cuda/runtime/launch.h"
#include "kernels/cuda/runtime/owned.h"
#include "kernels/cuda/runtime/probe.h"

namespace convlane::cuda {
namespace {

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

struct Stream {
  OwnedStream handle;
  OwnedEvent idle;
};

// Making a stream can stall every thread's launches for a millisecond, so queues share them, and
// hold one only while they have work. Thread-safe, and kept alive by what it lends.
class Streams : public std::enable_shared_from_this<Streams> {
 public:
  using Lease = std::shared_ptr<const Stream>;

  absl::StatusOr<Lease> Lend() {
    const std::scoped_lock lock(mutex_);
    if (spare_.empty()) {
      ASSIGN_OR_RETURN(OwnedStream handle, NewStream());
      ASSIGN_OR_RETURN(OwnedEvent idle, NewEvent(kForSleeping));
      spare_.push_back(&all_.emplace_back(std::move(handle), std::move(idle)));
    }
    const Stream* stream = spare_.back();
    spare_.pop_back();
    return Lease(stream, [self = shared_from_this()](const Stream* returned) {
      const std::scoped_lock return_lock(self->mutex_);
      self->spare_.push_back(returned);
    });
  }

  size_t lent() const {
    const std::scoped_lock lock(mutex_);
    return all_.size() - spare_.size();
  }

 private:
  mutable std::mutex mutex_;
  std::deque<Stream> all_;
  std::vector<const Stream*> spare_;
};

class StreamQueue final : public Queue {
 public:
  explicit StreamQueue(std::shared_ptr<Streams> streams) : streams_(std::move(streams)) {}

  absl::Status Copy(std::byte* to, const std::byte* from, int64_t bytes) override {
    ASSIGN_OR_RETURN(cudaStream_t stream, Handle());
    return ToStatus(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copying");
  }

  absl::StatusOr<std::unique_ptr<Recording>> Record(std::vector<Launch> launches) override {
    ASSIGN_OR_RETURN(const Streams::Lease stream, streams_->Lend());
    ASSIGN_OR_RETURN(const Graph graph, Capture(launches, stream->handle.get()));
    cudaGraphExec_t ready = nullptr;
    RETURN_IF_ERROR(ToStatus(cudaGraphInstantiate(&ready, graph.get()), "instantiating a graph"));
    return std::make_unique<GraphRecording>(ready);
  }

  absl::Status Replay(const Recording& recording) override {
    const GraphExec& graph = static_cast<const GraphRecording&>(recording).graph;
    ASSIGN_OR_RETURN(cudaStream_t stream, Handle());
    return ToStatus(cudaGraphLaunch(graph.get(), stream), "launching a graph");
  }

  absl::Status Mark(int mark) override {
    if (marks_[mark] == nullptr) {
      ASSIGN_OR_RETURN(marks_[mark], NewEvent());
    }
    ASSIGN_OR_RETURN(cudaStream_t stream, Handle());
    return ToStatus(cudaEventRecord(marks_[mark].get(), stream), "noting the time");
  }

  absl::Status Wait() override {
    ASSIGN_OR_RETURN(cudaStream_t stream, Handle());
    const Streams::Lease lease = std::exchange(stream_, nullptr);
    // Spinning sees the end sooner, but that is worth a core only if the GPU would then be idle.
    return ToStatus(streams_->lent() > 1 ? SleepUntilIdle(stream, lease->idle.get())
                                         : cudaStreamSynchronize(stream),
                    "running queued work");
  }

  absl::StatusOr<double> MicrosBetween(int first_mark, int second_mark) override {
    float millis = 0;
    RETURN_IF_ERROR(
        ToStatus(cudaEventElapsedTime(&millis, marks_[first_mark].get(), marks_[second_mark].get()),
                 "reading the time"));
    return millis * 1e3;
  }

 private:
  absl::StatusOr<cudaStream_t> Handle() {
    if (stream_ == nullptr) {
      ASSIGN_OR_RETURN(stream_, streams_->Lend());
    }
    return stream_->handle.get();
  }

  std::shared_ptr<Streams> streams_;
  Streams::Lease stream_;
  std::array<OwnedEvent, kMarks> marks_;
};

class GpuDevice final : public Device {
 public:
  GpuDevice(std::string name, std::shared_ptr<Heap> heap)
      : name_(std::move(name)), heap_(std::move(heap)) {}

  std::string name() const override { return name_; }
  bool is_host() const override { return false; }

  absl::StatusOr<MemoryUse> memory_use() const override {
    size_t free = 0;
    size_t total = 0;
    RETURN_IF_ERROR(ToStatus(cudaMemGetInfo(&free, &total), "reading the memory in use"));
    return MemoryUse{.used_bytes = static_cast<int64_t>(total - free),
                     .total_bytes = static_cast<int64_t>(total)};
  }

  absl::StatusOr<Memory> Allocate(int64_t bytes) override { return heap_->Allocate(bytes); }

  absl::StatusOr<Memory> AllocatePinned(int64_t bytes) override {
    return cuda::AllocatePinned(bytes);
  }

  bool IsPinned(const void* address) const override {
    cudaPointerAttributes attributes{};
    return cudaPointerGetAttributes(&attributes, address) == cudaSuccess &&
           attributes.type == cudaMemoryTypeHost;
  }

  absl::StatusOr<std::unique_ptr<Queue>> NewQueue() override {
    return std::make_unique<StreamQueue>(streams_);
  }

 private:
  std::string name_;
  std::shared_ptr<Heap> heap_;
  std::shared_ptr<Streams> streams_ = std::make_shared<Streams>();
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

absl::StatusOr<std::shared_ptr<Device>> SharedDevice(std::string name) {
  static std::mutex mutex;
  static std::weak_ptr<Device> open;
  const std::scoped_lock lock(mutex);
  if (std::shared_ptr<Device> device = open.lock()) return device;
  ASSIGN_OR_RETURN(std::shared_ptr<Heap> heap, Heap::Make());
  std::shared_ptr<Device> device = std::make_shared<GpuDevice>(std::move(name), std::move(heap));
  open = device;
  return device;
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
  ASSIGN_OR_RETURN(std::shared_ptr<Device> device, SharedDevice(properties.name));
  const Target running = LimitedTo(target, code.ptxVersion);
  const std::string warning = OlderCodeWarning(properties.name, target.capability, running);
  LOG_IF_FIRST_N(WARNING, !warning.empty(), 1) << warning;
  return Gpu{.device = std::move(device), .target = running};
}

std::string OlderCodeWarning(std::string_view gpu_name, int capability, const Target& target) {
  const bool is_hopper = capability == 90;
  if (is_hopper ? target.conv_path == ConvPath::kWgmma : target.capability == capability) return "";
  return absl::StrCat("the ", gpu_name, " (sm_", capability, is_hopper ? "a" : "",
                      ") runs code for sm_", target.capability,
                      ", which may be much slower than its own; for that, remove build/ and "
                      "build on this machine");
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
