// What the fuzzers of the transports share.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/log/globals.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "server/core/service.h"
#include "server/transport/shared_memory/regions.h"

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

inline shm::Regions& TheRegions() {
  static auto& regions = *new shm::Regions({.is_on = true, .max_request_bytes = 1 << 22});
  return regions;
}

// The only object that a fuzzer may register, since the machine's others belong to other programs.
inline std::string TheKey() { return absl::StrCat("/convlane-fuzz-", getpid()); }

// Its user has the region "region", and no other. It starts and ends inside a page.
inline std::shared_ptr<core::Call> NewCall() {
  auto call = std::make_shared<core::Call>();
  call->account = TheService().AccountOf(1);
  call->local_user = getuid();
  inference::SystemSharedMemoryUnregisterResponse cleared;
  CHECK_OK(TheRegions().Answer(*call, inference::SystemSharedMemoryUnregisterRequest(), cleared));

  constexpr int kOffset = 5;
  constexpr int kBytes = 1 << 21;
  const int object = shm_open(TheKey().c_str(), O_RDWR | O_CREAT | O_TRUNC, 0600);
  CHECK_EQ(ftruncate(object, kOffset + kBytes), 0);
  close(object);
  inference::SystemSharedMemoryRegisterRequest region;
  region.set_name("region");
  region.set_key(TheKey());
  region.set_offset(kOffset);
  region.set_byte_size(kBytes);
  inference::SystemSharedMemoryRegisterResponse registered;
  CHECK_OK(TheRegions().Answer(*call, region, registered));
  // Not with the call, which a lane may let go of while the next is made.
  [[maybe_unused]] static const int kUnlinks = std::atexit([] { shm_unlink(TheKey().c_str()); });
  return call;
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
