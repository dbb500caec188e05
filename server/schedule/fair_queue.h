// Decides what runs next. It has no threads and no clock of its own.
#pragma once

#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <unordered_map>
#include <vector>

#include "server/schedule/work.h"

namespace convlane::schedule {

// The client that has been served least goes next, and its runners take turns. Not thread-safe.
class FairQueue {
 public:
  struct Popped {
    std::vector<Work> batch;
    std::vector<Work> unwanted;  // Expired or cancelled; their jobs' status says which.
  };

  // Work with one runner may share a batch; work with none runs alone. Returns the work that loses
  // its place under newest_wins, with its job's status set.
  std::optional<Work> Push(Work work, Runner* runner);

  // The next job, with as many of any client's as fit its batch. The queue is not empty; the batch
  // may be, if what was next is unwanted.
  Popped Pop(Clock::time_point now);

  // Records the time that a client's job took.
  void Charge(uint64_t client, double micros);

  bool empty() const { return size_ == 0; }

 private:
  struct Line {
    Runner* runner = nullptr;
    std::deque<Work> works;  // Never empty.
  };

  struct Client {
    double served_us = 0;
    std::list<Line> lines;
  };

  Client& Join(uint64_t client);
  std::vector<Client*> WaitingClients();
  std::optional<Work> TakeRival(Client& client, const Work& work);
  // Moves the client's next work for `runner` to `popped`, if it fits. False if there is none.
  bool TakeOne(Client& client, Runner* runner, Clock::time_point now, int& room, Popped& popped);

  std::unordered_map<uint64_t, Client> clients_;
  // What a client that had always been waiting would have been served. Newcomers start here, so
  // idleness earns no credit.
  double fair_share_us_ = 0;
  int64_t waiting_clients_ = 0;  // At the last Pop.
  int64_t size_ = 0;
};

}  // namespace convlane::schedule
