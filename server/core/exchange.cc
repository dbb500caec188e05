#include "server/core/exchange.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "server/core/refusal_log.h"

namespace convlane::core {

void Exchange::Submit(const Wishes& wishes, Done done) {
  if (const absl::Status admitted = ticket_->Admit(request_bytes_); !admitted.ok()) {
    return done(admitted);
  }
  if (!wishes.backend) return SubmitTo(nullptr, wishes, std::move(done));
  devices_.WhenStarted(*wishes.backend,
                       [this, wishes, done = std::move(done)](const auto& backend) mutable {
                         SubmitTo(backend, wishes, std::move(done));
                       });
}

void Exchange::SubmitTo(const absl::StatusOr<const Backend*>& wished, const Wishes& wishes,
                        Done done) {
  const absl::StatusOr<device::Executor*> executor = Place(wished);
  if (!executor.ok()) return done(executor.status());
  device::Work work{
      .job = job_, .call = call_, .deadline = wishes.deadline, .newest_wins = wishes.newest_wins};
  SetWaiting(true);
  work.starting = [this] { SetWaiting(false); };
  work.done = [this, done = std::move(done)](device::BatchPlace batch) mutable {
    SetWaiting(false);
    batch_ = batch;
    done(job_->status);
  };
  (*executor)->Submit(std::move(work));
}

absl::StatusOr<device::Executor*> Exchange::Place(const absl::StatusOr<const Backend*>& wished) {
  RETURN_IF_ERROR(wished.status());
  ASSIGN_OR_RETURN(const PlacedJob placed, MakeJob(*wished));
  job_ = placed.job;
  backend_ = placed.backend;
  return devices_.ExecutorOf(backend_->device());
}

void Exchange::SetWaiting(bool waiting) {
  if (std::exchange(waiting_, waiting) == waiting) return;
  service_.metrics().AddWaiting(labels(), waiting ? 1 : -1);
}

double Exchange::total_us() {
  if (!total_us_) total_us_ = device::Micros(device::Clock::now() - arrival_);
  return *total_us_;
}

std::unique_ptr<Admission::Ticket> Exchange::Close(const absl::Status& outcome,
                                                   int64_t reply_bytes) {
  ticket_->HoldReply(reply_bytes);
  metrics::Labels names = labels();
  if (backend_ != nullptr) names.backend = backend_->name();
  if (!outcome.ok()) {
    LogRefusal(names.model.empty() ? "a request" : "a request for " + names.model, call_->peer,
               outcome);
  }
  service_.metrics().Observe(names, {.code = outcome.code(),
                                     .is_skipped = outcome.ok() && job_ == nullptr,
                                     .total_us = total_us(),
                                     .timing = job_ != nullptr ? job_->timing : device::Timing{},
                                     .batch = batch_,
                                     .items = outcome.ok() && job_ != nullptr ? job_->items() : 0,
                                     .request_bytes = request_bytes_,
                                     .reply_bytes = reply_bytes});
  return std::move(ticket_);
}

}  // namespace convlane::core
