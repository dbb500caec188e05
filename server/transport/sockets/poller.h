// Threads that wait for sockets, and run what follows from each event themselves.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "absl/functional/any_invocable.h"

namespace convlane::sockets {

using Task = absl::AnyInvocable<void()>;

class Socket;

// Thread-safe. It outlives its sockets.
class Poller {
 public:
  explicit Poller(int threads);
  ~Poller();

  // Takes over a descriptor that does not block.
  std::shared_ptr<Socket> Adopt(int descriptor);

  static bool OnItsThread();
  // For those threads: runs `task` on this one, after what it has yet to do. Waking another would
  // take longer than most tasks do.
  static void RunNext(Task task);
  // If this is one of those threads, has it run a task that may block, once it has nothing else to
  // do. It takes one at a time.
  static bool RunLast(Task task);
  static bool TakesMoreWork();  // This thread is one of those, and no such task waits for it.

 private:
  friend class Socket;

  void Serve();
  std::shared_ptr<Socket> Find(int descriptor);

  const int epoll_;
  const int stop_;
  std::mutex mutex_;
  std::unordered_map<int, std::weak_ptr<Socket>> sockets_;
  std::vector<std::jthread> threads_;
};

// Thread-safe.
class Socket {
 public:
  Socket(Poller& poller, int descriptor) : poller_(poller), descriptor_(descriptor) {}
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket();

  int descriptor() const { return descriptor_; }

  // One of the poller's threads runs the task once, now and then too early. One of each may wait.
  void WhenReadable(Task task) { Await(reader_, std::move(task)); }
  void WhenWritable(Task task) { Await(writer_, std::move(task)); }
  // Ends those waits, and any later ones.
  void ShutDown() const;

  int UnacknowledgedBytes() const;

 private:
  friend class Poller;

  void Await(Task& waiter, Task task);
  void Arm();
  void Wake(uint32_t events);

  Poller& poller_;
  const int descriptor_;
  std::mutex mutex_;
  Task reader_;
  Task writer_;
  bool registered_ = false;
};

}  // namespace convlane::sockets
