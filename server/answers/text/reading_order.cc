#include "server/answers/text/reading_order.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace convlane::models {
namespace {

constexpr double kSameRow = 10;  // PaddleOCR's, in the frame's pixels.

}  // namespace

std::vector<int> ReadingOrder(std::span<const MapPoint> starts) {
  std::vector<int> order(starts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int line) { return std::pair(starts[line].y, starts[line].x); });
  for (size_t next = 1; next < order.size(); ++next) {
    for (size_t i = next; i > 0; --i) {
      const MapPoint own = starts[order[i]];
      const MapPoint before = starts[order[i - 1]];
      if (std::abs(own.y - before.y) >= kSameRow || own.x >= before.x) break;
      std::swap(order[i], order[i - 1]);
    }
  }
  return order;
}

}  // namespace convlane::models
