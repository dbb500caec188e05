// Finds, keeps and runs cuDNN's execution plans.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend/device.h"
#include "kernels/cudnn/backend.h"
#include "kernels/cudnn/descriptor.h"
#include "kernels/cudnn/graph.h"

namespace convlane::cudnn {

// One way to run a graph. Thread-safe.
class Engine {
 public:
  Engine(Descriptor plan, std::string name, int64_t workspace_bytes)
      : plan_(std::move(plan)), name_(std::move(name)), workspace_bytes_(workspace_bytes) {}

  const std::string& name() const { return name_; }
  int64_t workspace_bytes() const { return workspace_bytes_; }

  // Queues a run. The stream may be capturing.
  absl::Status Run(std::span<const int64_t> unique_ids, std::span<void* const> addresses,
                   void* workspace, StreamHandle stream) const;

 private:
  mutable std::mutex mutex_;  // A plan takes one launch at a time.
  Descriptor plan_;
  std::string name_;
  int64_t workspace_bytes_;
};

using Engines = std::vector<std::shared_ptr<const Engine>>;

// Thread-safe. Searches for different graphs run side by side.
class EngineCache {
 public:
  explicit EngineCache(const Options& options) : options_(options) {}

  // Accurate engines for `graph`, the expected fastest first; none if cuDNN cannot run it.
  // `last_resort` also takes those that cuDNN keeps for when it has nothing fast.
  absl::StatusOr<Engines> Find(const Graph& graph, bool last_resort);

 private:
  struct Entry {
    std::mutex mutex;
    std::optional<Engines> engines;
  };

  std::shared_ptr<Entry> EntryFor(std::string key);

  Options options_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<Entry>> entries_;
  std::deque<std::string> oldest_first_;
};

}  // namespace convlane::cudnn
