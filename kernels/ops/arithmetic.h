// Integer helpers for sizes, on the host and the device.
#pragma once

namespace convlane {

template <class T, class U>
constexpr T CeilDiv(T value, U divisor) {
  return static_cast<T>((value + divisor - 1) / divisor);
}

template <class T, class U>
constexpr T RoundUp(T value, U multiple) {
  return static_cast<T>(CeilDiv(value, multiple) * multiple);
}

}  // namespace convlane
