#include "server/supervisor.h"

#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <optional>

#include "absl/log/log.h"
#include "server/logging.h"

namespace convlane {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kTick = 50ms;
constexpr int64_t kTicksPerProbe = 1s / kTick;

std::atomic<bool> signalled = false;

[[noreturn]] void Exit(int code) {
  FlushLog();
  std::_Exit(code);
}

}  // namespace

Supervisor::Supervisor(std::chrono::seconds stop_time) : stop_time_(stop_time) {
  struct sigaction action{};
  action.sa_handler = [](int) { signalled = true; };
  action.sa_flags = SA_RESTART | SA_RESETHAND;  // A second signal ends the process at once.
  sigaction(SIGTERM, &action, nullptr);
  sigaction(SIGINT, &action, nullptr);
  // A terminal that closes may send two. Under nohup it stays ignored.
  action.sa_flags = SA_RESTART;
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
  thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
}

void Supervisor::Watch(core::Service& service) {
  const std::scoped_lock lock(mutex_);
  service_ = &service;
}

void Supervisor::NoteServing(rpc::Server& server) {
  const std::scoped_lock lock(mutex_);
  has_served_ = true;
  server_ = &server;
}

void Supervisor::Unwatch() {
  const std::scoped_lock lock(mutex_);
  service_ = nullptr;
  server_ = nullptr;
}

void Supervisor::WaitForSignal() {
  while (!signalled) std::this_thread::sleep_for(kTick);
}

void Supervisor::Run(const std::stop_token& stop) {
  std::optional<Clock::time_point> deadline;
  for (int64_t tick = 0; !stop.stop_requested(); ++tick, std::this_thread::sleep_for(kTick)) {
    const std::scoped_lock lock(mutex_);
    if (service_ != nullptr) CheckDevices(tick % kTicksPerProbe == 0);
    if (!signalled) continue;
    if (!deadline) deadline = Clock::now() + stop_time_;
    if (has_served_ && Clock::now() < *deadline) continue;
    LOG(WARNING) << (has_served_ ? "--grace is over" : "stopped while starting") << "; exiting";
    Exit(EXIT_SUCCESS);
  }
}

void Supervisor::CheckDevices(bool probes) {
  if (probes) service_->devices().Probe();
  const absl::Status health = service_->devices().health();
  if (health.ok()) return;
  LOG(ERROR) << health.message() << "; exiting";
  if (server_ != nullptr) server_->SetNotServing();
  // Time for the failures to be sent. Draining could wait on the device for ever.
  std::this_thread::sleep_for(1s);
  Exit(EXIT_FAILURE);
}

}  // namespace convlane
