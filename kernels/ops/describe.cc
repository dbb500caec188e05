#include "kernels/ops/describe.h"

#include <algorithm>
#include <functional>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/ops/rules.h"

namespace convlane {
namespace {

std::string Sizes(const Windows& windows, int (Window::*size)() const) {
  return absl::StrJoin(windows, "x", [&](std::string* out, const Window& window) {
    absl::StrAppend(out, (window.*size)());
  });
}

// " stride 2" or " stride 2x1"; nothing if it is 1 on every axis.
std::string Setting(std::string_view name, const Windows& windows, int (Window::*size)() const) {
  if (Volume(windows, size) == 1) return "";
  const bool varies =
      std::ranges::adjacent_find(windows, std::not_equal_to<>(), size) != windows.end();
  return absl::StrCat(" ", name, " ", Sizes(varies ? windows : Windows{windows[0]}, size));
}

}  // namespace

std::string Suffix(const Activation& activation) {
  return NameOf(activation.kind,
                std::array{"", " relu", " clip", " leaky-relu", " sigmoid", " silu",
                           " hard-sigmoid", " hard-swish", " gelu", " gelu-tanh", " tanh"});
}

std::string DescribeWindows(const Windows& windows) {
  return Sizes(windows, &Window::taps) + Setting("stride", windows, &Window::stride) +
         Setting("dilation", windows, &Window::dilation);
}

}  // namespace convlane
