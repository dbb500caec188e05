#include "server/metrics/connections.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/registry.h>

namespace convlane::metrics {

Connections::Connections(prometheus::Registry& registry) : registry_(registry) {
  auto& buffered = prometheus::BuildGauge()
                       .Name("convlane_buffered_bytes")
                       .Help("Received bytes of requests that are arriving, waiting or admitted.")
                       .Register(registry_);
  heap_bytes_ = &buffered.Add({{"memory", "heap"}});
  pooled_bytes_ = &buffered.Add({{"memory", "pool"}});
  auto& cut_off = prometheus::BuildCounter()
                      .Name("convlane_connections_cut_off_total")
                      .Help("Connections that the server has cut off.")
                      .Register(registry_);
  const auto add = [&](const char* reason) { return &cut_off.Add({{"reason", reason}}); };
  cut_off_ = {add("unread"), add("stalled"), add("full"), add("untrusted")};
}

void Connections::SetBuffered(int64_t heap_bytes, int64_t pooled_bytes) {
  heap_bytes_->Set(static_cast<double>(heap_bytes));
  pooled_bytes_->Set(static_cast<double>(pooled_bytes));
}

void Connections::CountCutOff(CutOff reason) { cut_off_[static_cast<int>(reason)]->Increment(); }

void Connections::SetCertificateExpiry(absl::Time expiry) {
  // The registry returns the series that it already has.
  prometheus::BuildGauge()
      .Name("convlane_certificate_expiry_timestamp_seconds")
      .Help("When the served certificate expires, in Unix time.")
      .Register(registry_)
      .Add({})
      .Set(static_cast<double>(absl::ToUnixSeconds(expiry)));
}

}  // namespace convlane::metrics
