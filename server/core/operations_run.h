// A request that lists operations.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "server/core/exchange.h"
#include "server/operations/job.h"

namespace convlane::core {

struct RunReply {
  Tensor output;
  std::string_view backend;
  double total_us = 0;
  device::Timing timing;
  std::vector<engine::TaskSummary> steps;  // If the request asked for them.
};

// A stream's latest list of operations, which its later requests may leave out. Its bytes count as
// admitted for as long as it is kept. For one request at a time.
class LatestOperations {
 public:
  LatestOperations(Service& service, std::shared_ptr<const Call> call)
      : service_(service), call_(std::move(call)) {}

  // Keeps the request's list, or else gives it the one that was kept.
  absl::Status Apply(operations::Request& request);
  // For a request that cannot be read: the next must not run the list before it.
  void Forget();

 private:
  absl::Status Keep(const std::vector<absl::Cord>& list);

  Service& service_;
  const std::shared_ptr<const Call> call_;
  std::vector<absl::Cord> list_;
  std::optional<Admission::Ticket> ticket_;
  bool refused_ = false;  // There was no room for the latest list.
};

class OperationsRun final : public Exchange {
 public:
  using Respond = absl::AnyInvocable<void(absl::StatusOr<RunReply>)>;
  using Exchange::Exchange;

  // Never waits. `respond` is called once, on any thread, perhaps before this returns.
  void Run(operations::Request request, Respond respond);

 private:
  absl::StatusOr<PlacedJob> MakeJob(const Backend* wished) override;
  metrics::Labels labels() const override;

  operations::Request request_;
  std::optional<operations::Job> job_;
};

}  // namespace convlane::core
