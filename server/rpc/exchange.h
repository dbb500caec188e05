// One request, from its arrival to its reply. Both APIs are admitted, run and counted here.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "kernels/backend/backend.h"
#include "server/metrics/metrics.h"
#include "server/rpc/runtime.h"
#include "server/rpc/session.h"

namespace convlane::rpc {

class Exchange {
 public:
  Exchange(Runtime& runtime, std::shared_ptr<const Call> call)
      : runtime_(runtime),
        call_(std::move(call)),
        ticket_(
            std::make_unique<schedule::Admission::Ticket>(runtime.admission(), call_->account)) {}
  virtual ~Exchange() = default;

  static void Start(std::unique_ptr<Exchange> exchange, const absl::Cord& request, Respond respond);

 protected:
  // How a request wants to be run.
  struct Wishes {
    std::string backend;
    bool newest_wins = false;
    schedule::Clock::time_point deadline = schedule::Clock::time_point::max();
  };

  struct PlacedJob {
    schedule::Job* job;  // The exchange's own.
    const Backend* backend;
  };

  // These are called in this order, until one fails.
  virtual absl::StatusOr<Wishes> Parse(const absl::Cord& request) = 0;
  virtual absl::StatusOr<PlacedJob> MakeJob(const Backend& wished) = 0;
  virtual absl::StatusOr<absl::Cord> EncodeResult(double total_us) = 0;

  // For a stream.
  virtual absl::Cord EncodeFailure(const absl::Status& status) const = 0;
  // What is known of them so far, but for the back end.
  virtual metrics::Labels labels() const = 0;

  Runtime& runtime() const { return runtime_; }
  const Call& call() const { return *call_; }
  schedule::Clock::time_point arrival() const { return arrival_; }
  const Backend& backend() const { return *backend_; }  // Once there is a job.
  absl::Status Reserve(int64_t bytes) { return ticket_->Reserve(bytes); }

 private:
  static void Submit(std::unique_ptr<Exchange> self, const Wishes& wishes,
                     const absl::StatusOr<const Backend*>& wished);
  absl::StatusOr<schedule::Scheduler*> Place(const absl::StatusOr<const Backend*>& wished);
  void SetWaiting(bool waiting);
  void Finish(const absl::Status& status, schedule::BatchPlace batch = {});

  Runtime& runtime_;
  const std::shared_ptr<const Call> call_;
  const schedule::Clock::time_point arrival_ = schedule::Clock::now();
  std::unique_ptr<schedule::Admission::Ticket> ticket_;
  Respond respond_;
  int64_t request_bytes_ = 0;
  bool waiting_ = false;
  schedule::Job* job_ = nullptr;
  const Backend* backend_ = nullptr;
};

}  // namespace convlane::rpc
