#include "server/device/fair_queue.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace convlane::device {
namespace {

// Charged when a job is taken, so that equals take turns before its real cost is known.
constexpr double kTurnMicros = 1;

absl::Status WhyUnwanted(const Work& work, Clock::time_point now) {
  // A transport may report a deadline as a cancellation too.
  if (now >= std::min(work.deadline, work.call->deadline)) {
    return absl::DeadlineExceededError(
        absl::StrCat("the request's time ran out while it waited",
                     now >= work.deadline ? "; its parameter timeout counts microseconds" : ""));
  }
  if (work.call->cancelled) return absl::CancelledError("the client cancelled the call");
  return absl::OkStatus();
}

Work Dropped(Work work) {
  work.job->status = absl::AbortedError("dropped: a newer frame took this one's place");
  return work;
}

}  // namespace

std::optional<Work> FairQueue::Push(Work work) {
  Client& client = Join(work.call->client);
  std::optional<Work> loser = work.newest_wins ? TakeRival(client, work) : std::nullopt;
  // Frames are prepared side by side, so the older may come second.
  if (loser && loser->sequence > work.sequence) std::swap(*loser, work);

  Runner* runner = work.stage.runner;
  auto line = std::ranges::find(client.lines, runner, &Line::runner);
  if (line == client.lines.end()) line = client.lines.insert(line, Line{.runner = runner});
  line->works.push_back(std::move(work));
  ++size_;
  if (!loser) return std::nullopt;
  return Dropped(*std::move(loser));
}

bool FairQueue::HasTurn(int most_out) const {
  return !empty() && std::ranges::any_of(clients_, [&](const auto& entry) {
    return entry.second.HasTurn(most_out);
  });
}

FairQueue::Popped FairQueue::Pop(Clock::time_point now, int most_out) {
  std::vector<Client*> clients = WaitingClients(most_out);
  waiting_clients_ = std::ssize(clients);
  Client& next = *clients.front();
  fair_share_us_ = std::max(fair_share_us_, next.served_us);
  Runner* runner = next.lines.front().runner;
  next.lines.splice(next.lines.end(), next.lines, next.lines.begin());

  Popped popped;
  int room = runner != nullptr ? runner->max_batch() : 1;
  while (room > 0 && !clients.empty()) {
    std::erase_if(clients, [&](Client* client) {
      return room <= 0 || !TakeOne(*client, runner, now, room, popped);
    });
  }
  return popped;
}

void FairQueue::Charge(uint64_t client, double micros) {
  --Join(client).out;
  ChargeMore(client, micros);
}

void FairQueue::ChargeMore(uint64_t client, double micros) {
  Join(client).served_us += micros;
  fair_share_us_ += micros / static_cast<double>(std::max<int64_t>(1, waiting_clients_));
}

FairQueue::Client& FairQueue::Join(uint64_t client) {
  Client& joined = clients_[client];
  if (joined.lines.empty()) joined.served_us = std::max(joined.served_us, fair_share_us_);
  return joined;
}

std::vector<FairQueue::Client*> FairQueue::WaitingClients(int most_out) {
  std::erase_if(clients_, [&](const auto& entry) {
    const Client& client = entry.second;
    return client.lines.empty() && client.out == 0 && client.served_us <= fair_share_us_;
  });
  std::vector<Client*> waiting;
  for (auto& [id, client] : clients_) {
    if (client.HasTurn(most_out)) waiting.push_back(&client);
  }
  std::ranges::sort(waiting, {}, [](const Client* client) {
    return std::pair(client->served_us, client->lines.front().works.front().sequence);
  });
  return waiting;
}

std::optional<Work> FairQueue::TakeRival(Client& client, const Work& work) {
  for (auto line = client.lines.begin(); line != client.lines.end(); ++line) {
    const auto found = std::ranges::find_if(line->works, [&](const Work& other) {
      return other.newest_wins && other.call == work.call;
    });
    if (found == line->works.end()) continue;
    Work rival = std::move(*found);
    line->works.erase(found);
    if (line->works.empty()) client.lines.erase(line);
    --size_;
    return rival;
  }
  return std::nullopt;
}

bool FairQueue::TakeOne(Client& client, Runner* runner, Clock::time_point now, int& room,
                        Popped& popped) {
  const auto line = std::ranges::find(client.lines, runner, &Line::runner);
  if (line == client.lines.end()) return false;

  Work& work = line->works.front();
  if (absl::Status why = WhyUnwanted(work, now); !why.ok()) {
    work.job->status = std::move(why);
    popped.unwanted.push_back(std::move(work));
  } else {
    const int items = runner != nullptr ? work.stage.entry->items : 1;
    if (items > room && !popped.batch.empty()) return false;
    room -= items;
    client.served_us += kTurnMicros;
    ++client.out;
    popped.batch.push_back(std::move(work));
  }
  line->works.pop_front();
  if (line->works.empty()) client.lines.erase(line);
  --size_;
  return true;
}

}  // namespace convlane::device
