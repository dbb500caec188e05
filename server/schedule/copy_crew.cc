#include "server/schedule/copy_crew.h"

#include <immintrin.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "kernels/ops/arithmetic.h"

namespace convlane::schedule {
namespace {

constexpr size_t kShareBytes = size_t{128} << 10;
// Bridges the gap between two frames of a batch, which is shorter than a thread takes to wake.
constexpr std::chrono::microseconds kLinger(20);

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

CopyCrew::CopyCrew(int helpers) {
  for (int helper = 0; helper < helpers; ++helper) helpers_.emplace_back([this] { Help(); });
}

CopyCrew::~CopyCrew() {
  unclaimed_ = -1;
  unclaimed_.notify_all();
}

void CopyCrew::Copy(const absl::Cord& from, std::byte* to) {
  if (helpers_.empty() || from.size() <= 2 * kShareBytes) {
    for (const std::string_view chunk : from.Chunks()) {
      std::memcpy(to, chunk.data(), chunk.size());
      to += chunk.size();
    }
    return;
  }
  from_ = &from;
  to_ = to;
  unclaimed_ = unfinished_ = static_cast<int>(CeilDiv(from.size(), kShareBytes));
  unclaimed_.notify_all();
  CopyShares();
  while (unfinished_ > 0) std::this_thread::yield();
}

void CopyCrew::CopyShares() {
  for (int left = unclaimed_; left > 0;) {
    if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
    const size_t start = --left * kShareBytes;
    const absl::Cord share = from_->Subcord(start, kShareBytes);
    std::byte* to = to_ + start;
    for (const std::string_view chunk : share.Chunks()) {
      CopyPastCache(chunk, to);
      to += chunk.size();
    }
    _mm_sfence();  // Those stores land before the share counts as finished.
    --unfinished_;
  }
}

void CopyCrew::Help() {
  while (unclaimed_ >= 0) {
    CopyShares();
    const auto until = std::chrono::steady_clock::now() + kLinger;
    while (unclaimed_ == 0 && std::chrono::steady_clock::now() < until) _mm_pause();
    unclaimed_.wait(0);
  }
}

}  // namespace convlane::schedule
