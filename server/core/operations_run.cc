#include "server/core/operations_run.h"

#include <string>
#include <utility>

namespace convlane::core {
namespace {

// A list this short costs no more than the stream itself, so even a full server keeps it.
constexpr int64_t kShortListBytes = 64 << 10;

}  // namespace

absl::Status LatestOperations::Apply(operations::Request& request) {
  if (!request.operations.empty()) {
    Forget();
    return call_->streaming ? Keep(request.operations) : absl::OkStatus();
  }
  if (refused_) {
    return absl::ResourceExhaustedError(
        "--max-admitted left no room for this stream's operations; send them again");
  }
  service_.programs().ShareWithRecent(list_);
  request.operations = list_;
  return absl::OkStatus();
}

void LatestOperations::Forget() {
  list_.clear();
  ticket_.reset();
  refused_ = false;
}

absl::Status LatestOperations::Keep(const std::vector<absl::Cord>& list) {
  int64_t bytes = 0;
  for (const absl::Cord& operation : list) bytes += operation.size();
  absl::Status room = ticket_.emplace(service_.admission(), call_->account).Reserve(bytes);
  refused_ = !room.ok() && bytes > kShortListBytes;
  if (refused_) return room;
  // Copies, since the request's pieces keep whole network buffers alive.
  for (const absl::Cord& operation : list) list_.emplace_back(std::string(operation));
  return absl::OkStatus();
}

void OperationsRun::Run(operations::Request request, Respond respond) {
  request_ = std::move(request);
  Wishes wishes{.newest_wins = request_.header.newest_wins()};
  if (!request_.header.backend().empty()) wishes.backend = request_.header.backend();
  Submit(wishes, [this, respond = std::move(respond)](const absl::Status& outcome) mutable {
    if (!outcome.ok()) return respond(outcome);
    respond(RunReply{job_->output(), backend().name(), total_us(), job_->timing, job_->steps()});
  });
}

absl::StatusOr<Exchange::PlacedJob> OperationsRun::MakeJob(const Backend* wished) {
  const Backend& chosen = wished != nullptr ? *wished : service().devices().default_backend();
  job_.emplace(service().context(), service().programs(), std::move(request_), chosen,
               [this](int64_t bytes) { return Reserve(bytes); });
  return PlacedJob{&*job_, &chosen};
}

metrics::Labels OperationsRun::labels() const {
  return job_ ? metrics::Labels{.operation = job_->label()} : metrics::Labels{};
}

}  // namespace convlane::core
