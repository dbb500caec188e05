// Builds cache keys: byte strings that differ whenever the values put into them do.
#pragma once

#include <string>
#include <type_traits>

namespace convlane {

// Takes numbers, enums, structs of integers with no padding, and sequences of those.
template <class T, class... Rest>
void AppendToKey(std::string& key, const T& value, const Rest&... rest) {
  if constexpr (requires { value.size(); }) {
    AppendToKey(key, value.size());
    for (const auto& element : value) AppendToKey(key, element);
  } else {
    static_assert(std::is_scalar_v<T> || std::has_unique_object_representations_v<T>,
                  "padding bytes would make equal values differ");
    key.append(reinterpret_cast<const char*>(&value), sizeof(T));
  }
  (AppendToKey(key, rest), ...);
}

}  // namespace convlane
