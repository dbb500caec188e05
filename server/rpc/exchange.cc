#include "server/rpc/exchange.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "server/rpc/refusal_log.h"
#include "server/rpc/wire.h"

namespace convlane::rpc {

void Exchange::Start(std::unique_ptr<Exchange> exchange, const absl::Cord& request,
                     Respond respond) {
  Exchange& self = *exchange;
  self.respond_ = std::move(respond);
  self.request_bytes_ = static_cast<int64_t>(request.size());
  const absl::StatusOr<Wishes> wishes = self.Parse(request);
  if (!wishes.ok()) return self.Finish(wishes.status());
  if (const absl::Status admitted = self.ticket_->Admit(self.request_bytes_); !admitted.ok()) {
    return self.Finish(admitted);
  }
  self.runtime_.WhenStarted(wishes->backend, [exchange = std::move(exchange),
                                              wishes = *wishes](const auto& backend) mutable {
    Submit(std::move(exchange), wishes, backend);
  });
}

void Exchange::Submit(std::unique_ptr<Exchange> self, const Wishes& wishes,
                      const absl::StatusOr<const Backend*>& wished) {
  const absl::StatusOr<schedule::Scheduler*> scheduler = self->Place(wished);
  if (!scheduler.ok()) return self->Finish(scheduler.status());
  schedule::Work work{.job = self->job_,
                      .call = self->call_,
                      .deadline = wishes.deadline,
                      .newest_wins = wishes.newest_wins};
  self->SetWaiting(true);
  work.starting = [exchange = self.get()] { exchange->SetWaiting(false); };
  work.done = [self = std::move(self)](schedule::BatchPlace batch) {
    self->Finish(self->job_->status, batch);
  };
  (*scheduler)->Submit(std::move(work));
}

absl::StatusOr<schedule::Scheduler*> Exchange::Place(const absl::StatusOr<const Backend*>& wished) {
  RETURN_IF_ERROR(wished.status());
  ASSIGN_OR_RETURN(const PlacedJob placed, MakeJob(**wished));
  job_ = placed.job;
  backend_ = placed.backend;
  return runtime_.SchedulerOf(backend_->device());
}

void Exchange::SetWaiting(bool waiting) {
  if (std::exchange(waiting_, waiting) == waiting) return;
  runtime_.metrics().AddWaiting(labels(), waiting ? 1 : -1);
}

void Exchange::Finish(const absl::Status& status, schedule::BatchPlace batch) {
  SetWaiting(false);
  const double total_us = schedule::Micros(schedule::Clock::now() - arrival_);
  absl::StatusOr<absl::Cord> message = status.ok() ? EncodeResult(total_us) : status;
  Reply reply{.status = {message.status().code(), Sendable(message.status().message())},
              .ticket = std::move(ticket_)};
  if (message.ok()) {
    reply.message = *std::move(message);
  } else if (call_->streaming) {
    reply.message = EncodeFailure(reply.status);
  }

  const auto reply_bytes = static_cast<int64_t>(reply.message.size());
  reply.ticket->HoldReply(reply_bytes);
  metrics::Labels names = labels();
  if (backend_ != nullptr) names.backend = backend_->name();
  if (!reply.status.ok()) {
    LogRefusal(names.model.empty() ? "a request" : "a request for " + names.model, call_->peer,
               reply.status);
  }
  // Before the reply, so that its receiver finds it counted.
  runtime_.metrics().Observe(names, {.code = reply.status.code(),
                                     .total_us = total_us,
                                     .timing = job_ != nullptr ? job_->timing : schedule::Timing{},
                                     .batch = batch,
                                     .items = reply.status.ok() ? job_->items() : 0,
                                     .request_bytes = request_bytes_,
                                     .reply_bytes = reply_bytes});
  respond_(std::move(reply));
}

}  // namespace convlane::rpc
