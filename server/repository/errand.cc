#include "server/repository/errand.h"

#include <pthread.h>

#include <condition_variable>
#include <mutex>

namespace convlane::models {

struct ErrandThread::Mailbox {
  // An empty task ends the thread.
  void Put(absl::AnyInvocable<void()> next) {
    const std::scoped_lock lock(mutex);
    task = std::move(next);
    is_full = true;
    filled.notify_one();
  }

  absl::AnyInvocable<void()> Take() {
    std::unique_lock lock(mutex);
    filled.wait(lock, [this] { return is_full; });
    is_full = false;
    return std::exchange(task, nullptr);
  }

  std::mutex mutex;
  std::condition_variable filled;
  absl::AnyInvocable<void()> task;
  bool is_full = false;
};

ErrandThread::ErrandThread()
    : mailbox_(std::make_shared<Mailbox>()), thread_([mailbox = mailbox_] {
        while (absl::AnyInvocable<void()> task = mailbox->Take()) task();
      }) {}

ErrandThread::~ErrandThread() {
  mailbox_->Put(nullptr);
  if (ever_stalled_) {
    thread_.detach();
  } else {
    thread_.join();
  }
}

void ErrandThread::Start(absl::AnyInvocable<void()> task) {
  last_progress_ = std::chrono::steady_clock::now();
  mailbox_->Put(std::move(task));
}

bool ErrandThread::HasStalled(std::chrono::milliseconds patience) {
  const auto now = std::chrono::steady_clock::now();
  clockid_t clock{};
  timespec used{};
  pthread_getcpuclockid(thread_.native_handle(), &clock);
  clock_gettime(clock, &used);
  if (used.tv_sec != used_.tv_sec || used.tv_nsec != used_.tv_nsec) last_progress_ = now;
  used_ = used;
  const bool has_stalled = now - last_progress_ >= patience;
  ever_stalled_ |= has_stalled;
  return has_stalled;
}

}  // namespace convlane::models
