#include "server/core/refusal_log.h"

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "text/quoted.h"

namespace convlane::core {
namespace {

using Clock = std::chrono::steady_clock;

struct Throttle {
  std::atomic<Clock::time_point> next_entry;
  std::atomic<int64_t> left_out;
};

std::array<Throttle, static_cast<int>(absl::StatusCode::kUnauthenticated) + 1> throttles;

}  // namespace

void LogRefusal(std::string_view what, std::string_view peer, const absl::Status& status) {
  if (status.ok() || absl::IsCancelled(status) || absl::IsAborted(status)) return;
  Throttle& throttle = throttles[static_cast<int>(status.code())];
  const Clock::time_point now = Clock::now();
  Clock::time_point due = throttle.next_entry;
  if (now < due ||
      !throttle.next_entry.compare_exchange_strong(due, now + std::chrono::seconds(1))) {
    ++throttle.left_out;
    return;
  }
  const int64_t left_out = throttle.left_out.exchange(0);
  const bool our_fault = absl::IsInternal(status);
  LOG(LEVEL(our_fault ? absl::LogSeverity::kError : absl::LogSeverity::kWarning))
      << (our_fault ? "failed " : "refused ") << what << " from " << peer << ": "
      << absl::StatusCodeToString(status.code()) << ": "
      << absl::StrReplaceAll(Sendable(status.message()), {{"\n", "\\n"}})
      << (left_out > 0 ? absl::StrCat(" (and ", left_out, " more with this code before it)") : "");
}

}  // namespace convlane::core
