// Calls nvJPEG, which is not linked, so that the server starts without it.
#pragma once

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nvjpeg.h>

#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace convlane::nvjpeg {

// Null if it cannot be loaded, and then dlerror says why.
inline void* Library() {
  static void* const library = dlopen("libnvjpeg.so.13", RTLD_NOW | RTLD_LOCAL);
  return library;
}

template <class Function, class... Arguments>
absl::Status Call(Function* function, std::string_view name, Arguments... arguments) {
  if (function == nullptr) return absl::UnavailableError(absl::StrCat("nvJPEG has no ", name));
  const nvjpegStatus_t status = function(arguments...);
  if (status == NVJPEG_STATUS_SUCCESS) return absl::OkStatus();
  cudaGetLastError();
  return absl::UnavailableError(status == NVJPEG_STATUS_ARCH_MISMATCH
                                    ? "this GPU has no JPEG decoder"
                                    : absl::StrCat(name, " gave error ", status));
}

}  // namespace convlane::nvjpeg

#define NVJPEG(name, ...)                                                                \
  ::convlane::nvjpeg::Call(                                                              \
      [] {                                                                               \
        static void* const found = dlsym(::convlane::nvjpeg::Library(), "nvjpeg" #name); \
        return reinterpret_cast<decltype(&nvjpeg##name)>(found);                         \
      }(),                                                                               \
      "nvjpeg" #name, __VA_ARGS__)
