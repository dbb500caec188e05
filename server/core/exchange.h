// One request, from its arrival to its reply. Every kind of request, from every transport, is
// admitted, run, counted and logged here.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "kernels/backend/backend.h"
#include "server/core/call.h"
#include "server/core/service.h"

namespace convlane::core {

// A transport makes one when a request has arrived, and keeps it until it has called Close.
class Exchange {
 public:
  Exchange(Service& service, std::shared_ptr<const Call> call, int64_t request_bytes)
      : service_(service),
        call_(std::move(call)),
        request_bytes_(request_bytes),
        ticket_(std::make_unique<Admission::Ticket>(service.admission(), call_->account)) {}
  virtual ~Exchange() = default;

  const Call& call() const { return *call_; }

  // Called once, before the reply is sent, even if the request could not be read. Keep the ticket
  // until it has been.
  std::unique_ptr<Admission::Ticket> Close(const absl::Status& outcome, int64_t reply_bytes);

 protected:
  // How a request wants to be run.
  struct Wishes {
    std::optional<std::string> backend;
    bool newest_wins = false;
    device::Clock::time_point deadline = device::Clock::time_point::max();
  };

  struct PlacedJob {
    device::Job* job;  // The exchange's own.
    const Backend* backend;
  };

  using Done = absl::AnyInvocable<void(const absl::Status&)>;

  // Never waits. `done` is called once, on any thread, perhaps before this returns.
  void Submit(const Wishes& wishes, Done done);
  // Once it is admitted. `wished` is null if the request names no back end.
  virtual absl::StatusOr<PlacedJob> MakeJob(const Backend* wished) = 0;
  // What is known of them so far, but for the back end.
  virtual metrics::Labels labels() const = 0;

  Service& service() const { return service_; }
  device::Clock::time_point arrival() const { return arrival_; }
  double total_us();                                    // Until it is first asked for.
  const Backend& backend() const { return *backend_; }  // Once there is a job.
  absl::Status Reserve(int64_t bytes) { return ticket_->Reserve(bytes); }

 private:
  void SubmitTo(const absl::StatusOr<const Backend*>& wished, const Wishes& wishes, Done done);
  absl::StatusOr<device::Executor*> Place(const absl::StatusOr<const Backend*>& wished);
  void SetWaiting(bool waiting);

  Service& service_;
  Devices& devices_ = service_.devices();  // They may start a job while the service is going.
  const std::shared_ptr<const Call> call_;
  const int64_t request_bytes_;
  const device::Clock::time_point arrival_ = device::Clock::now();
  std::optional<double> total_us_;
  std::unique_ptr<Admission::Ticket> ticket_;
  bool waiting_ = false;
  device::Job* job_ = nullptr;
  const Backend* backend_ = nullptr;
  device::BatchPlace batch_;
};

}  // namespace convlane::core
