#include "server/engine/backends.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/cpu/backend.h"
#include "kernels/cudnn/backend.h"

namespace convlane::engine {
namespace {

constexpr size_t kMaxQuotedName = 64;

absl::StatusOr<std::unique_ptr<Backend>> Start(std::string_view name,
                                               [[maybe_unused]] const cuda::Options& options) {
  if (name == "cpu") return cpu::MakeBackend();
#ifdef CONVLANE_CUDA
  if (name == "cuda") return cuda::MakeBackend(options);
  return cudnn::MakeBackend();
#else
  return absl::UnavailableError("this build has no CUDA");
#endif
}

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
  std::call_once(slot.started, [&] { slot.backend = Start(name, cuda_options_); });
  if (slot.backend.ok()) return slot.backend->get();
  return absl::UnavailableError(
      absl::StrCat("the ", name, " back end is not available: ", slot.backend.status().message()));
}

}  // namespace convlane::engine
