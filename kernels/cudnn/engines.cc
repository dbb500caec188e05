#include "kernels/cudnn/engines.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/cuda/runtime/launch.h"
#include "kernels/ops/key.h"

// The handle attributes are deprecated in favour of ones that cuDNN before 9.8 lacks.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

namespace convlane::cudnn {
namespace {

constexpr size_t kMaxCachedGraphs = 1024;
constexpr int kMaxConfigs = 256;  // Of one ranking. Those without TF32 come last.
// It takes any convolution, but is so slow on dense ones that even timing it costs.
constexpr int64_t kPlainEngine = 0;
constexpr size_t kEnoughWithoutPlain = 3;

// Room to pad or transpose every tensor, but not to unfold the input.
int64_t WorkspaceLimit(const Graph& graph) {
  int64_t bytes = int64_t{16} << 20;
  for (const Graph::Tensor& tensor : graph.tensors()) {
    if (tensor.source != Graph::Tensor::Source::kVirtual) bytes += 4 * tensor.view.BytesNeeded();
  }
  return bytes;
}

bool LosesAccuracy(cudnnBackendNumericalNote_t note, bool multiplies_fp32) {
  switch (note) {
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE:
      return multiplies_fp32;
    case CUDNN_NUMERICAL_NOTE_WINOGRAD:
      return !multiplies_fp32;
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
    case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
    case CUDNN_NUMERICAL_NOTE_FFT:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13:
      return true;
    default:
      return false;
  }
}

// Goes down cuDNN's rankings for one graph.
class Search {
 public:
  Search(const Graph& graph, const Options& options, bool last_resort, cudnnHandle_t handle)
      : graph_(graph), options_(options), last_resort_(last_resort), handle_(handle) {
    operations_.Set(CUDNN_ATTR_OPERATIONGRAPH_OPS, graph.Describe())
        .Set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handle)
        .Finalize();
  }

  // cuDNN says in many ways that it cannot do something. Only a lack of memory is an error, for
  // that passes, and must not be remembered as the graph's answer.
  absl::Status Try(cudnnBackendHeurMode_t mode) {
    const absl::StatusOr<std::vector<Descriptor>> configs =
        Descriptor(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
            .Set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, operations_)
            .Set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
            .Finalize()
            .GetParts(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                      kMaxConfigs);
    absl::Status status = configs.status();
    for (int rank = 0; configs.ok() && rank < std::ssize(*configs); ++rank) {
      if (std::ssize(engines_) >= options_.engines || absl::IsResourceExhausted(status)) break;
      status = Consider((*configs)[rank], rank);
    }
    return absl::IsResourceExhausted(status) ? status : absl::OkStatus();
  }

  const Engines& engines() const { return engines_; }

 private:
  absl::Status Consider(const Descriptor& config, int rank) {
    ASSIGN_OR_RETURN(const std::vector<Descriptor> parts,
                     config.GetParts(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR));
    if (parts.empty()) return absl::OkStatus();
    const Descriptor& engine = parts.front();
    ASSIGN_OR_RETURN(const int64_t index, engine.GetInt(CUDNN_ATTR_ENGINE_GLOBAL_INDEX));
    if (index == kPlainEngine && (!last_resort_ || engines_.size() >= kEnoughWithoutPlain)) {
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const auto notes,
                     engine.Get<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                             CUDNN_TYPE_NUMERICAL_NOTE,
                                                             CUDNN_NUMERICAL_NOTE_TYPE_COUNT));
    for (const cudnnBackendNumericalNote_t note : notes) {
      if (LosesAccuracy(note, graph_.MultipliesFp32())) return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const auto behaviour,
                     engine.Get<cudnnBackendBehaviorNote_t>(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                                            CUDNN_TYPE_BEHAVIOR_NOTE,
                                                            CUDNN_BEHAVIOR_NOTE_TYPE_COUNT));
    const bool compiles =
        std::ranges::count(behaviour, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) > 0;
    if (compiles && compiled_ >= options_.compiled_engines) return absl::OkStatus();

    const Descriptor plan = Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                                .Set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, handle_)
                                .Set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config)
                                .Finalize();
    ASSIGN_OR_RETURN(const int64_t workspace,
                     plan.GetInt(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE));
    if (workspace > WorkspaceLimit(graph_)) return absl::OkStatus();
    compiled_ += compiles ? 1 : 0;
    engines_.push_back(std::make_shared<Engine>(
        plan, absl::StrCat(compiles ? "compiled " : "", "engine ", index, " #", rank), workspace));
    return absl::OkStatus();
  }

  const Graph& graph_;
  const Options& options_;
  bool last_resort_;
  cudnnHandle_t handle_;
  Descriptor operations_{CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR};
  Engines engines_;
  int compiled_ = 0;
};

}  // namespace

absl::Status Engine::Run(std::span<const int64_t> unique_ids, std::span<void* const> addresses,
                         void* workspace, StreamHandle stream) const {
  // A handle's or an engine's first use allocates, which a capture would otherwise forbid.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  RETURN_IF_ERROR(cuda::ToStatus(cudaThreadExchangeStreamCaptureMode(&mode), "relaxing a capture"));
  const absl::Cleanup restore = [&] { cudaThreadExchangeStreamCaptureMode(&mode); };

  ASSIGN_OR_RETURN(cudnnHandle_t handle, ThreadHandle());
  const Descriptor arguments =
      Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
          .Set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, unique_ids)
          .Set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, addresses)
          .Set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace)
          .Finalize();
  RETURN_IF_ERROR(arguments.status());
  RETURN_IF_ERROR(
      ToStatus(Cudnn()->set_stream(handle, static_cast<cudaStream_t>(stream)), "setting a stream"));
  const std::scoped_lock lock(mutex_);
  return ToStatus(Cudnn()->execute(handle, plan_.get(), arguments.get()), "running " + name_);
}

std::shared_ptr<EngineCache::Entry> EngineCache::EntryFor(std::string key) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = entries_.find(key); found != entries_.end()) return found->second;
  if (entries_.size() == kMaxCachedGraphs) {
    entries_.erase(oldest_first_.front());
    oldest_first_.pop_front();
  }
  oldest_first_.push_back(key);
  return entries_[std::move(key)] = std::make_shared<Entry>();
}

absl::StatusOr<Engines> EngineCache::Find(const Graph& graph, bool last_resort) {
  std::string key = graph.Key();
  AppendToKey(key, last_resort);
  const std::shared_ptr<Entry> entry = EntryFor(std::move(key));
  const std::scoped_lock lock(entry->mutex);
  if (!entry->engines) {
    ASSIGN_OR_RETURN(cudnnHandle_t handle, ThreadHandle());
    Search search(graph, options_, last_resort, handle);
    RETURN_IF_ERROR(search.Try(CUDNN_HEUR_MODE_A));
    if (search.engines().empty() && last_resort) {
      RETURN_IF_ERROR(search.Try(CUDNN_HEUR_MODE_FALLBACK));
    }
    entry->engines = search.engines();
  }
  return *entry->engines;
}

}  // namespace convlane::cudnn
