// Repeats a task on a thread of its own.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

namespace convlane::rpc {

// Until the thread is destroyed.
inline std::jthread RunEvery(std::chrono::milliseconds pause, std::function<void()> task) {
  return std::jthread([pause, task = std::move(task)](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any sleep;
    do {
      task();
    } while (!sleep.wait_for(lock, stop, pause, [&] { return stop.stop_requested(); }));
  });
}

}  // namespace convlane::rpc
