#include "client/draw/font.h"

#include <dlfcn.h>

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/draw/text.h"

namespace convlane {
namespace {

using Typesetter = decltype(&ConvlaneTypeset);

constexpr size_t kMostBytes = 1024;  // More than any label shows.
constexpr int kMostWidth = 1 << 16;  // Pango counts 1024ths of a pixel in an int.

absl::StatusOr<Typesetter> LoadTypesetter() {
  void* const module = dlopen("libconvlane_font.so", RTLD_NOW | RTLD_LOCAL);
  void* const function = module == nullptr ? nullptr : dlsym(module, "ConvlaneTypeset");
  if (function != nullptr) return reinterpret_cast<Typesetter>(function);
  return absl::FailedPreconditionError(absl::StrCat("labels need the font library: ", dlerror()));
}

}  // namespace

absl::StatusOr<Lettering> Typeset(std::string_view text, int size, int most_width) {
  static const absl::StatusOr<Typesetter> typeset = LoadTypesetter();
  RETURN_IF_ERROR(typeset.status());
  Lettering lettering;
  if ((*typeset)(Printable(text.substr(0, kMostBytes)), size, std::clamp(most_width, 1, kMostWidth),
                 &lettering)) {
    return lettering;
  }
  return absl::FailedPreconditionError("labels need DejaVuSans.ttf beside libconvlane_font.so");
}

}  // namespace convlane
