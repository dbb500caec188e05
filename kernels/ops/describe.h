// Words that the primitives' descriptions share.
#pragma once

#include <array>
#include <string>

#include "kernels/ops/activation.h"
#include "kernels/ops/window.h"

namespace convlane {

template <class Enum, size_t kCount>
std::string NameOf(Enum value, const std::array<const char*, kCount>& names) {
  return names[static_cast<int>(value)];
}

std::string Suffix(const Activation& activation);     // " silu", or nothing.
std::string DescribeWindows(const Windows& windows);  // "3x3 stride 2"

}  // namespace convlane
