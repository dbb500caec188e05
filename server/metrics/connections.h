// The series about connections, as opposed to requests.
#pragma once

#include <array>
#include <cstdint>

#include "absl/time/time.h"

namespace prometheus {
class Counter;
class Gauge;
class Registry;
}  // namespace prometheus

namespace convlane::metrics {

enum class CutOff : uint8_t { kUnread, kStalled, kFull, kUntrusted };

// Thread-safe.
class Connections {
 public:
  explicit Connections(prometheus::Registry& registry);

  void SetBuffered(int64_t heap_bytes, int64_t pooled_bytes);
  void CountCutOff(CutOff reason);
  void SetCertificateExpiry(absl::Time expiry);  // There is no such series before.

 private:
  prometheus::Registry& registry_;
  prometheus::Gauge* heap_bytes_;
  prometheus::Gauge* pooled_bytes_;
  std::array<prometheus::Counter*, 4> cut_off_;
};

}  // namespace convlane::metrics
