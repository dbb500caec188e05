#include "server/engine/backends.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/engine/start_backend.h"

namespace convlane::engine {
namespace {

constexpr size_t kMaxQuotedName = 64;

}  // namespace

absl::StatusOr<const Backend*> Backends::Get(std::string_view name) {
  if (name == "auto") {
    absl::StatusOr<const Backend*> backend;
    for (size_t i = 0; i < kNames.size() && !backend.ok(); ++i) backend = Get(kNames[i]);
    return backend;
  }
  const auto found = std::ranges::find(kNames, name);
  if (found == kNames.end()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the back end is '", absl::CHexEscape(name.substr(0, kMaxQuotedName)),
                     "'; it must be one of auto, ", absl::StrJoin(kNames, ", ")));
  }
  Slot& slot = slots_[found - kNames.begin()];
  std::call_once(slot.started, [&] { slot.backend = StartBackend(name, cuda_options_); });
  if (slot.backend.ok()) return slot.backend->get();
  return absl::UnavailableError(
      absl::StrCat("the ", name, " back end is not available: ", slot.backend.status().message()));
}

}  // namespace convlane::engine
