// Decides what runs next. It has no threads and no clock of its own.
#pragma once

#include <climits>
#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <unordered_map>
#include <vector>

#include "server/device/work.h"

namespace convlane::device {

// The client that has been served least goes next, and its runners take turns. Not thread-safe.
class FairQueue {
 public:
  struct Popped {
    std::vector<Work> batch;
    std::vector<Work> unwanted;  // Expired or cancelled; their jobs' status says which.
  };

  // Work whose stages have one runner may share a batch; work with none runs alone. Returns the
  // work that loses its place under newest_wins, with its job's status set.
  std::optional<Work> Push(Work work);

  // Whether a client waits that has fewer than `most_out` jobs popped and not yet charged.
  bool HasTurn(int most_out) const;

  // The next job of such a client, of which there is one, with as many of their others as fit its
  // batch. The batch may be empty, if what was next is unwanted.
  Popped Pop(Clock::time_point now, int most_out = INT_MAX);

  // Records the time that a popped job took.
  void Charge(uint64_t client, double micros);
  void ChargeMore(uint64_t client, double micros);  // For what came of it later.

  bool empty() const { return size_ == 0; }
  int64_t size() const { return size_; }

 private:
  struct Line {
    Runner* runner = nullptr;
    std::deque<Work> works;  // Never empty.
  };

  struct Client {
    bool HasTurn(int most_out) const { return !lines.empty() && out < most_out; }

    double served_us = 0;
    int out = 0;
    std::list<Line> lines;
  };

  Client& Join(uint64_t client);
  std::vector<Client*> WaitingClients(int most_out);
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

}  // namespace convlane::device
