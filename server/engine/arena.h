// Packs a plan's ports and temporaries into one allocation.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "kernels/backend/task.h"
#include "server/engine/order.h"

namespace convlane::engine {

struct Arena {
  int64_t bytes = 0;
  // By buffer index. Constants, and temporaries that no task touches, have none.
  std::vector<std::optional<int64_t>> offsets;
};

// Two temporaries share memory only if every task that touches one precedes every task that touches
// the other. So reuse adds nothing to `order`, and parallel branches stay parallel.
Arena LayOutArena(std::span<const Buffer> buffers, std::span<const Task> tasks,
                  const TaskOrder& order);

// What a buffer takes of a block that it shares with others. Even an empty one has its own address.
int64_t AllocatedBytes(int64_t bytes);

}  // namespace convlane::engine
