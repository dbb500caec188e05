// One run of a plan for a batch: upload, replay, download, and their times.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "server/device/job.h"
#include "server/device/lane.h"
#include "server/engine/plan.h"

namespace convlane::device {

// Where the entries of a batch put their inputs.
class BatchInputs {
 public:
  BatchInputs(const engine::Plan& plan, Transfer& transfer) : plan_(plan), transfer_(transfer) {}

  const engine::Plan& plan() const { return plan_; }
  Transfer& transfer() const { return transfer_; }
  // The bytes, at first zero, of one port that all the entries fill in. They are uploaded together.
  std::span<char> Table(const engine::Plan::Port& port);
  absl::Status UploadTable();

 private:
  const engine::Plan& plan_;
  Transfer& transfer_;
  std::string table_;
  std::byte* table_address_ = nullptr;
};

struct PlanEntry : BatchEntry {
  // `first_item` is the entry's place in the batch. A runner that retries calls it again.
  absl::AnyInvocable<absl::Status(BatchInputs&, int first_item)> upload;
  // If set, called once the device has read its inputs for good, to free their memory for others.
  absl::AnyInvocable<void()> release;
  // Its part of each of the plan's outputs, in the host's memory.
  std::vector<Tensor> results;
};

// With `has_batch_axis`, axis 0 of each output counts items. Otherwise the batch is one entry,
// which gets the outputs whole. Even after an error, nothing is left queued.
absl::Status RunPlan(const engine::Plan& plan, std::span<PlanEntry* const> batch,
                     bool has_batch_axis, Lane& lane);

}  // namespace convlane::device
