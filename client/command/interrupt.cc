#include "client/command/interrupt.h"

#include <atomic>
#include <csignal>
#include <initializer_list>

namespace convlane::command {
namespace {

constinit std::atomic<int> noted = 0;

}  // namespace

void CatchInterrupts() {
  struct sigaction action{};
  action.sa_handler = [](int signal) { noted = signal; };
  action.sa_flags = SA_RESTART | SA_RESETHAND;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);  // As under nohup.
}

int Interrupt() { return noted; }

}  // namespace convlane::command
