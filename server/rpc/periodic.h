// Repeats a task on a thread of its own.
#pragma once

#include <chrono>
#include <functional>
#include <thread>
#include <utility>

#include "server/schedule/sleep.h"

namespace convlane::rpc {

// Until the thread is destroyed.
inline std::jthread RunEvery(std::chrono::milliseconds pause, std::function<void()> task) {
  return std::jthread([pause, task = std::move(task)](const std::stop_token& stop) {
    do {
      task();
    } while (schedule::SleepUnlessStopped(pause, stop));
  });
}

}  // namespace convlane::rpc
