// Bounds the requests in the server, so that overload gets a quick refusal, not a longer queue.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace convlane::core {

// Thread-safe. It outlives its tickets.
//
// A connection that already has a request here may hold only as much as it leaves free, so there is
// room for a newcomer however many greedy ones there are. Replies that wait to be read count
// against their own connection alone.
class Admission {
 public:
  struct Limits {
    int64_t requests = 2048;
    int64_t bytes = int64_t{4} << 30;  // Requests, and the results that they will have.
    // Shared equally by the connections that have unsent replies, and by at least two.
    int64_t unsent_bytes = int64_t{1} << 30;
    // What streams keep from one request to the next.
    int64_t decoders = 1024;
    int64_t decoder_bytes = int64_t{16} << 30;
    int64_t trackers = 1024;
  };

  struct Usage {
    int64_t requests = 0;
    int64_t bytes = 0;
    int64_t unsent_bytes = 0;
    int64_t decoders = 0;
    int64_t decoder_bytes = 0;
    int64_t trackers = 0;
  };

  // What one connection holds.
  class Account {
    friend class Admission;
    Usage usage_;
  };

  // The share of one request, decoder or tracker, until it is destroyed.
  class Ticket {
   public:
    Ticket(Admission& admission, std::shared_ptr<Account> account);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    // Both are RESOURCE_EXHAUSTED past a limit, which the message names. Without Admit, a ticket
    // holds bytes but no request's place.
    absl::Status Admit(int64_t bytes);
    absl::Status Reserve(int64_t more_bytes);
    // Gives up the request's place, and holds that of its reply.
    void HoldReply(int64_t bytes);

    // Likewise RESOURCE_EXHAUSTED. A decoder states its whole memory, each time that changes.
    absl::Status HoldDecoder(int64_t bytes);
    absl::Status AdmitTracker();

   private:
    absl::Status CheckBytes(int64_t more_bytes) const;
    void Hold(const Usage& usage);

    Admission& admission_;
    std::shared_ptr<Account> account_;
    Usage held_;
  };

  explicit Admission(const Limits& limits) : limits_(limits) {}

  Usage usage() const;
  Usage UsageOf(const Account& account) const;

 private:
  const Limits limits_;
  mutable std::mutex mutex_;  // Guards the accounts too.
  Usage usage_;
  int64_t accounts_with_unsent_ = 0;
};

}  // namespace convlane::core
