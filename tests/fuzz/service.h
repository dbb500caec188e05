// What the fuzzers of the transports share.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/log/globals.h"
#include "absl/strings/cord.h"
#include "server/core/service.h"

namespace convlane::test {

inline core::Service& TheService() {
  static core::Service* const service = [] {
    absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
    core::Service::Options options{
        .context = {.backend = "cpu"}, .models = "models", .reload_seconds = 0};
    // Low limits keep each run short, and are met more often.
    options.context.max_output_bytes = options.context.max_tensor_bytes = 1 << 18;
    options.context.max_work_seconds = 1e-3;
    options.context.plan_cache_bytes = 1 << 22;
    options.admission.bytes = 1 << 24;
    core::Service* started = core::Service::Start(options).value().release();
    CHECK_OK(started->Load());
    return started;
  }();
  return *service;
}

// Each piece is an allocation of its own, so that a read past its end is seen.
inline absl::Cord InPieces(std::string_view bytes, size_t piece_bytes) {
  absl::Cord cord;
  for (size_t at = 0; at < bytes.size(); at += piece_bytes) {
    const std::string_view part = bytes.substr(at, piece_bytes);
    std::vector<char> copy(part.begin(), part.end());
    const std::string_view view(copy.data(), copy.size());
    cord.Append(absl::MakeCordFromExternal(view, [kept = std::move(copy)] {}));
  }
  return cord;
}

}  // namespace convlane::test
