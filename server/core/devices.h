// The back ends, and one executor for each of their devices.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "server/device/context.h"
#include "server/device/executor.h"

namespace convlane::core {

// Thread-safe. When it goes, it finishes the work that it has.
class Devices {
 public:
  struct Options {
    double hang_seconds = 0;  // For a GPU's batch; 0 leaves it to the limit on work.
    device::BorrowThread borrow_thread;
  };

  using WithBackend = absl::AnyInvocable<void(const absl::StatusOr<const Backend*>&)>;

  Devices(device::Context& context, const Backend& default_backend, Options options)
      : context_(context), default_backend_(default_backend), options_(std::move(options)) {}

  const Backend& default_backend() const { return default_backend_; }
  // Never waits: if the back end has yet to start, `then` is called later, on another thread.
  // "auto" means the default.
  void WhenStarted(std::string_view backend, WithBackend then);
  absl::StatusOr<device::Executor*> ExecutorOf(Device& device);

  // Never waits. Without it, health() knows only of the errors that a batch has met.
  void Probe();
  // Not OK once a device has failed for good, or hangs.
  absl::Status health() const;
  std::optional<Device::MemoryUse> gpu_memory() const;

 private:
  struct Starter {
    bool done = false;
    std::vector<WithBackend> waiting;
    std::jthread thread;
  };

  device::Context& context_;
  const Backend& default_backend_;
  const Options options_;
  mutable std::mutex mutex_;
  std::map<Device*, std::unique_ptr<device::Executor>> executors_;
  std::map<std::string_view, Starter> starters_;
};

}  // namespace convlane::core
