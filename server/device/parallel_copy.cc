#include "server/device/parallel_copy.h"

#include <immintrin.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "kernels/ops/arithmetic.h"

namespace convlane::device {
namespace {

constexpr size_t kShareBytes = size_t{128} << 10;

// Another core or the device reads these bytes next, so they need not pass through this one's
// cache.
void CopyPastCache(std::string_view from, std::byte* to) {
  constexpr size_t kLine = 64;
  const size_t head = std::min(from.size(), -reinterpret_cast<uintptr_t>(to) % kLine);
  const size_t tail = head + (from.size() - head) / kLine * kLine;
  std::memcpy(to, from.data(), head);
  for (size_t at = head; at < tail; at += sizeof(__m256i)) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + at),
                        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from.data() + at)));
  }
  std::memcpy(to + tail, from.data() + tail, from.size() - tail);
}

}  // namespace

void ParallelCopy(const absl::Cord& from, std::byte* to, ThreadPool& helpers) {
  if (!helpers.has_threads() || from.size() <= 2 * kShareBytes) {
    for (const std::string_view chunk : from.Chunks()) {
      std::memcpy(to, chunk.data(), chunk.size());
      to += chunk.size();
    }
    return;
  }
  helpers.ForEach(static_cast<int64_t>(CeilDiv(from.size(), kShareBytes)), [&](int64_t index) {
    const absl::Cord share = from.Subcord(index * kShareBytes, kShareBytes);
    std::byte* next = to + index * kShareBytes;
    for (const std::string_view chunk : share.Chunks()) {
      CopyPastCache(chunk, next);
      next += chunk.size();
    }
    _mm_sfence();  // Those stores land before the share counts as finished.
  });
}

}  // namespace convlane::device
