#include "server/transport/sockets/poller.h"

#include <linux/sockios.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <deque>
#include <utility>

#include "absl/log/check.h"

namespace convlane::sockets {
namespace {

thread_local std::deque<Task>* next_tasks = nullptr;
thread_local Task last_task;

}  // namespace

Poller::Poller(int threads) : epoll_(epoll_create1(EPOLL_CLOEXEC)), stop_(eventfd(0, EFD_CLOEXEC)) {
  epoll_event event{.events = EPOLLIN, .data = {.fd = stop_}};
  PCHECK(epoll_ctl(epoll_, EPOLL_CTL_ADD, stop_, &event) == 0);
  for (int thread = 0; thread < threads; ++thread) threads_.emplace_back([this] { Serve(); });
}

Poller::~Poller() {
  eventfd_write(stop_, 1);
  threads_.clear();
  close(stop_);
  close(epoll_);
}

std::shared_ptr<Socket> Poller::Adopt(int descriptor) {
  auto socket = std::make_shared<Socket>(*this, descriptor);
  const std::scoped_lock lock(mutex_);
  sockets_[descriptor] = socket;
  return socket;
}

bool Poller::OnItsThread() { return next_tasks != nullptr; }

void Poller::RunNext(Task task) { next_tasks->push_back(std::move(task)); }

bool Poller::RunLast(Task task) {
  if (!TakesMoreWork()) return false;
  last_task = std::move(task);
  return true;
}

bool Poller::TakesMoreWork() { return OnItsThread() && !last_task; }

void Poller::Serve() {
  pthread_setname_np(pthread_self(), "poller");
  std::deque<Task> tasks;
  next_tasks = &tasks;
  while (true) {
    // One at a time, so that no socket waits behind another while a thread is free.
    epoll_event event{};
    if (epoll_wait(epoll_, &event, 1, -1) != 1) continue;
    if (event.data.fd == stop_) break;
    if (const std::shared_ptr<Socket> socket = Find(event.data.fd)) socket->Wake(event.events);
    while (!tasks.empty()) {
      tasks.front()();
      tasks.pop_front();
      if (tasks.empty() && last_task) RunNext(std::exchange(last_task, nullptr));
    }
  }
  next_tasks = nullptr;
}

std::shared_ptr<Socket> Poller::Find(int descriptor) {
  const std::scoped_lock lock(mutex_);
  const auto found = sockets_.find(descriptor);
  return found != sockets_.end() ? found->second.lock() : nullptr;
}

Socket::~Socket() {
  {
    const std::scoped_lock lock(poller_.mutex_);
    poller_.sockets_.erase(descriptor_);
  }
  close(descriptor_);
}

void Socket::ShutDown() const { shutdown(descriptor_, SHUT_RDWR); }

int Socket::UnacknowledgedBytes() const {
  int family = 0;
  socklen_t size = sizeof(family);
  getsockopt(descriptor_, SOL_SOCKET, SO_DOMAIN, &family, &size);
  int bytes = 0;
  // What a Unix socket has sent is already its peer's.
  if (family != AF_UNIX) ioctl(descriptor_, SIOCOUTQ, &bytes);
  return bytes;
}

void Socket::Await(Task& waiter, Task task) {
  const std::scoped_lock lock(mutex_);
  waiter = std::move(task);
  Arm();
}

void Socket::Arm() {
  epoll_event event{.events = EPOLLONESHOT, .data = {.fd = descriptor_}};
  if (reader_) event.events |= EPOLLIN;
  if (writer_) event.events |= EPOLLOUT;
  const int operation = std::exchange(registered_, true) ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;
  PCHECK(epoll_ctl(poller_.epoll_, operation, descriptor_, &event) == 0);
}

void Socket::Wake(uint32_t events) {
  if ((events & (EPOLLERR | EPOLLHUP)) != 0) events |= EPOLLIN | EPOLLOUT;
  const std::scoped_lock lock(mutex_);
  if (writer_ && (events & EPOLLOUT) != 0) Poller::RunNext(std::exchange(writer_, nullptr));
  if (reader_ && (events & EPOLLIN) != 0) Poller::RunNext(std::exchange(reader_, nullptr));
  if (reader_ || writer_) Arm();
}

}  // namespace convlane::sockets
