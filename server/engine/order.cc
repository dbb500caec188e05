#include "server/engine/order.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/str_cat.h"

namespace convlane::engine {
namespace {

constexpr int kWordBits = 64;

struct Access {
  int task = 0;
  const Operand* operand = nullptr;
};

void AddConflicts(const Operand& operand, std::span<const Access> earlier,
                  std::vector<int>& conflicts) {
  for (const Access& access : earlier) {
    if (MayOverlap(operand, *access.operand)) conflicts.push_back(access.task);
  }
}

}  // namespace

absl::StatusOr<TaskOrder> TaskOrder::Make(std::span<const Task> tasks, int buffer_count) {
  if (tasks.size() > kMaxTasks) {
    return absl::InvalidArgumentError(
        absl::StrCat("the plan has ", tasks.size(), " tasks; the limit is ", kMaxTasks));
  }
  TaskOrder order;
  std::vector<std::vector<Access>> reads(buffer_count);
  std::vector<std::vector<Access>> writes(buffer_count);
  for (int index = 0; index < std::ssize(tasks); ++index) {
    const Task& task = tasks[index];
    std::vector<int> conflicts;
    for (const Operand& read : task.reads) AddConflicts(read, writes[read.buffer], conflicts);
    for (const Operand& write : task.writes) {
      AddConflicts(write, writes[write.buffer], conflicts);
      AddConflicts(write, reads[write.buffer], conflicts);
    }
    for (const Operand& read : task.reads) reads[read.buffer].push_back({index, &read});
    for (const Operand& write : task.writes) writes[write.buffer].push_back({index, &write});
    order.AddTask(std::move(conflicts));
  }
  return order;
}

void TaskOrder::AddTask(std::vector<int> conflicts) {
  const int task = static_cast<int>(after_.size());
  std::vector<int>& after = after_.emplace_back();
  std::vector<uint64_t>& ancestors = ancestors_.emplace_back(task / kWordBits + 1);
  // Latest first: only a later task can imply an earlier one.
  std::ranges::sort(conflicts, std::greater<>());
  for (const int earlier : conflicts) {
    if (Precedes(earlier, task)) continue;
    after.push_back(earlier);
    std::ranges::transform(ancestors_[earlier], ancestors, ancestors.begin(), std::bit_or<>());
    ancestors[earlier / kWordBits] |= uint64_t{1} << (earlier % kWordBits);
  }
  std::ranges::reverse(after);
}

bool TaskOrder::Precedes(int first, int second) const {
  return first < second && (ancestors_[second][first / kWordBits] >> (first % kWordBits) & 1) != 0;
}

}  // namespace convlane::engine
