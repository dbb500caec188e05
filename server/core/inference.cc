#include "server/core/inference.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/request/parameters.h"

namespace convlane::core {
namespace {

constexpr double kLongestTimeoutMicros = 0x1p40;

}  // namespace

absl::Status Inference::FindModel(std::string_view name, std::string_view version) {
  ASSIGN_OR_RETURN(model_, service().repository().Find(name, version));
  return absl::OkStatus();
}

void Inference::Run(models::Request request, Respond respond) {
  request_ = std::move(request);
  const absl::StatusOr<Wishes> wishes = ReadWishes();
  if (!wishes.ok()) return respond(wishes.status());
  Submit(*wishes, [this, respond = std::move(respond)](const absl::Status& outcome) mutable {
    outcome.ok() ? respond(TakeReply()) : respond(outcome);
  });
}

// The model refuses parameters that neither it nor this takes.
absl::StatusOr<Exchange::Wishes> Inference::ReadWishes() {
  models::ParameterReader parameters(request_.parameters);
  Wishes wishes{.backend = parameters.Text("backend")};
  ASSIGN_OR_RETURN(wants_timing_, parameters.Flag("timing"));
  ASSIGN_OR_RETURN(wishes.newest_wins, parameters.Flag("newest_wins"));
  ASSIGN_OR_RETURN(const double timeout_us, parameters.Number("timeout", 0, INFINITY, 0));
  if (timeout_us > 0) {
    wishes.deadline = arrival() + std::chrono::microseconds(
                                      std::llround(std::min(timeout_us, kLongestTimeoutMicros)));
  }
  return wishes;
}

absl::StatusOr<Exchange::PlacedJob> Inference::MakeJob(const Backend* wished) {
  request_.backend = wished;
  request_.reserve = [this](int64_t bytes) { return Reserve(bytes); };
  ASSIGN_OR_RETURN(job_, model_->NewJob(std::move(request_)));
  RETURN_IF_ERROR(Reserve(job_->extra_bytes()));
  return PlacedJob{job_.get(), &job_->backend()};
}

InferReply Inference::TakeReply() {
  InferReply reply{job_->TakeOutputs(), job_->tasks()};
  reply.parameters["backend"] = std::string(backend().name());
  if (!wants_timing_) return reply;
  const device::Timing& timing = job_->timing;
  for (const auto& [name, micros] : {std::pair{"total_us", total_us()},
                                     {"queue_us", timing.queue_us},
                                     {"prepare_us", timing.prepare_us},
                                     {"decode_us", timing.decode_us},
                                     {"upload_us", timing.upload_us},
                                     {"compute_us", timing.compute_us},
                                     {"download_us", timing.download_us}}) {
    // Whole numbers, since KServe's clients know no others.
    reply.parameters[name] = int64_t{std::llround(micros)};
  }
  return reply;
}

metrics::Labels Inference::labels() const {
  if (model_ == nullptr) return {.operation = "infer"};
  return {
      .operation = "infer", .model = model_->name(), .version = absl::StrCat(model_->version())};
}

}  // namespace convlane::core
