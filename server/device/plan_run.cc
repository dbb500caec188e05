#include "server/device/plan_run.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "server/device/work.h"

namespace convlane::device {
namespace {

enum Mark : uint8_t { kStart, kUploaded, kComputed };

absl::Status Upload(const engine::Plan& plan, std::span<PlanEntry* const> batch,
                    Transfer& transfer) {
  BatchInputs inputs(plan, transfer);
  for (int first = 0; PlanEntry* entry : batch) {
    RETURN_IF_ERROR(entry->upload(inputs, first));
    first += entry->items;
  }
  return inputs.UploadTable();
}

// Each entry gets tensors of its own, so that a reply that is never read does not keep its batch.
absl::Status Download(const engine::Plan& plan, std::span<PlanEntry* const> batch,
                      bool has_batch_axis, Transfer& transfer) {
  for (PlanEntry* entry : batch) entry->results.clear();
  std::vector<Transfer::Result> results;
  for (const engine::Plan::Port& port : plan.outputs()) {
    const std::byte* from = port.address;
    for (PlanEntry* entry : batch) {
      const View part = has_batch_axis ? port.view.Sliced(0, 0, entry->items) : port.view;
      results.push_back({from, entry->results.emplace_back(part.type()).mutable_bytes()});
      from += results.back().to.size();
    }
  }
  return transfer.Download(results);
}

}  // namespace

std::span<char> BatchInputs::Table(const engine::Plan::Port& port) {
  table_address_ = port.address;
  table_.resize(port.bytes);
  return table_;
}

absl::Status BatchInputs::UploadTable() {
  if (table_.empty()) return absl::OkStatus();
  return transfer_.Upload(absl::Cord(std::move(table_)), table_address_);
}

absl::Status RunPlan(const engine::Plan& plan, std::span<PlanEntry* const> batch,
                     bool has_batch_axis, Lane& lane) {
  Queue& queue = lane.queue();
  absl::Cleanup drain = [&] { queue.Wait().IgnoreError(); };
  const Clock::time_point start = Clock::now();
  RETURN_IF_ERROR(queue.Mark(kStart));
  RETURN_IF_ERROR(Upload(plan, batch, lane.transfer()));
  RETURN_IF_ERROR(queue.Mark(kUploaded));
  RETURN_IF_ERROR(queue.Replay(plan.recording()));
  RETURN_IF_ERROR(queue.Mark(kComputed));
  RETURN_IF_ERROR(Download(plan, batch, has_batch_axis, lane.transfer()));
  std::move(drain).Cancel();

  const double total_us = Micros(Clock::now() - start);
  Timing timing;
  ASSIGN_OR_RETURN(timing.upload_us, queue.MicrosBetween(kStart, kUploaded));
  ASSIGN_OR_RETURN(timing.compute_us, queue.MicrosBetween(kUploaded, kComputed));
  timing.download_us = std::max(0.0, total_us - timing.upload_us - timing.compute_us);
  for (PlanEntry* entry : batch) {
    entry->timing = timing;
    if (entry->release) entry->release();
  }
  return absl::OkStatus();
}

}  // namespace convlane::device
