// Ends the process when nothing else would: its device has failed, or stopping takes too long.
#pragma once

#include <chrono>
#include <mutex>
#include <stop_token>
#include <thread>

#include "server/core/service.h"
#include "server/transport/grpc/server.h"

namespace convlane {

// One for the process, since it takes SIGTERM, SIGINT and SIGHUP. Its thread never waits for a
// device.
class Supervisor {
 public:
  // The process exits with 0 at most `stop_time` after a signal, and at once before it serves.
  explicit Supervisor(std::chrono::seconds stop_time);

  // Until Unwatch, a device that fails or hangs makes the process exit with 1.
  void Watch(core::Service& service);
  void NoteServing(rpc::Server& server);  // Which is then told first, and outlives Unwatch.
  void Unwatch();

  static void WaitForSignal();

 private:
  void Run(const std::stop_token& stop);
  void CheckDevices(bool probes);  // With the mutex held.

  const std::chrono::seconds stop_time_;
  std::mutex mutex_;
  bool has_served_ = false;
  core::Service* service_ = nullptr;
  rpc::Server* server_ = nullptr;
  std::jthread thread_;
};

}  // namespace convlane
