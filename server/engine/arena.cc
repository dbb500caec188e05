#include "server/engine/arena.h"

#include <algorithm>

#include "kernels/ops/arithmetic.h"

namespace convlane::engine {
namespace {

// The tasks that touch a buffer, less those that others of them imply.
struct Lifetime {
  std::vector<int> first_tasks;
  std::vector<int> last_tasks;  // Ascending.

  void Add(int task, const TaskOrder& order) {
    if (!last_tasks.empty() && last_tasks.back() == task) return;
    const auto is_earlier = [&](int other) { return order.Precedes(other, task); };
    if (std::erase_if(last_tasks, is_earlier) == 0 &&
        std::ranges::none_of(first_tasks, is_earlier)) {
      first_tasks.push_back(task);
    }
    last_tasks.push_back(task);
  }

  bool EndsBefore(const Lifetime& other, const TaskOrder& order) const {
    return std::ranges::all_of(last_tasks, [&](int last) {
      return std::ranges::all_of(other.first_tasks,
                                 [&](int first) { return order.Precedes(last, first); });
    });
  }
};

// Memory in ranges, each with its latest tenant. Whoever follows that one follows those before it.
class Heap {
 public:
  explicit Heap(const TaskOrder& order) : order_(order) {}

  int64_t bytes() const { return ranges_.empty() ? 0 : ranges_.back().end; }

  int64_t Take(int64_t size, const Lifetime& tenant) {
    const int64_t begin = Find(size, tenant);
    const int64_t end = begin + size;
    auto first = std::ranges::lower_bound(ranges_, begin, {}, &Range::begin);
    auto last = std::ranges::upper_bound(ranges_, end, {}, &Range::end);
    if (last != ranges_.end()) last->begin = end;
    ranges_.insert(ranges_.erase(first, last), {.begin = begin, .end = end, .tenant = &tenant});
    return begin;
  }

 private:
  // Searching all would be quadratic where thousands of branches run side by side.
  static constexpr size_t kMaxSearched = 512;

  struct Range {
    int64_t begin = 0;
    int64_t end = 0;
    const Lifetime* tenant = nullptr;
  };

  // The start of the range that was used last, and so is likeliest to be in the cache, among those
  // with room after them. Failing that, of the free memory at the heap's end.
  int64_t Find(int64_t size, const Lifetime& tenant) const {
    const Range* best = nullptr;
    int64_t free_end = bytes();  // Of the run of free ranges that this one is in.
    int64_t tail = bytes();
    const auto last = ranges_.rbegin() + std::min(ranges_.size(), kMaxSearched);
    for (auto range = ranges_.rbegin(); range != last; ++range) {
      if (!range->tenant->EndsBefore(tenant, order_)) {
        free_end = range->begin;
        continue;
      }
      if (tail == range->end) tail = range->begin;
      if (range->begin + size > free_end) continue;
      if (!best || range->tenant->last_tasks.back() >= best->tenant->last_tasks.back()) {
        best = &*range;
      }
    }
    return best ? best->begin : tail;
  }

  const TaskOrder& order_;
  std::vector<Range> ranges_;  // Ascending, with no gaps.
};

}  // namespace

int64_t AllocatedBytes(int64_t bytes) {
  return RoundUp(std::max<int64_t>(bytes, 1), kBufferAlignment);
}

Arena LayOutArena(std::span<const Buffer> buffers, std::span<const Task> tasks,
                  const TaskOrder& order) {
  std::vector<Lifetime> lifetimes(buffers.size());
  std::vector<int> temporaries;  // By first use.
  for (int task = 0; task < std::ssize(tasks); ++task) {
    for (const std::vector<Operand>* operands : {&tasks[task].writes, &tasks[task].reads}) {
      for (const Operand& operand : *operands) {
        if (buffers[operand.buffer].role != Buffer::Role::kTemporary) continue;
        Lifetime& lifetime = lifetimes[operand.buffer];
        if (lifetime.first_tasks.empty()) temporaries.push_back(operand.buffer);
        lifetime.Add(task, order);
      }
    }
  }

  Arena arena{.offsets = std::vector<std::optional<int64_t>>(buffers.size())};
  Heap heap(order);
  for (const int buffer : temporaries) {
    arena.offsets[buffer] = heap.Take(AllocatedBytes(buffers[buffer].bytes), lifetimes[buffer]);
  }
  arena.bytes = heap.bytes();
  for (size_t buffer = 0; buffer < buffers.size(); ++buffer) {
    const Buffer::Role role = buffers[buffer].role;
    if (role != Buffer::Role::kInput && role != Buffer::Role::kOutput) continue;
    arena.offsets[buffer] = arena.bytes;
    arena.bytes += AllocatedBytes(buffers[buffer].bytes);
  }
  return arena;
}

}  // namespace convlane::engine
