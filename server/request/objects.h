// Reads and rearranges the outputs of an answer that the server itself made.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "server/request/request.h"
#include "server/request/tensors.h"

namespace convlane::models {

// Null if the answer, or the list of specs, has no such output.
template <class Outputs>
auto* FindOutput(Outputs& answer, std::string_view name) {
  const auto found =
      std::ranges::find_if(answer, [&](const auto& output) { return output.name == name; });
  return found == answer.end() ? nullptr : &*found;
}

// T is the output's own type.
template <class T>
std::vector<T> ValuesOf(const WireTensor& output) {
  std::vector<T> values(output.data.size() / sizeof(T));
  CopyCord(output.data, reinterpret_cast<std::byte*>(values.data()));
  return values;
}

template <class T>
void SetValues(WireTensor& output, const std::vector<T>& values) {
  output.data =
      std::string_view(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
}

// Leaves the objects at `indices` in a detector's answer, in that order, and counts them anew. The
// order must keep each frame's objects together, and the frames in turn.
void KeepObjects(std::vector<WireTensor>& answer, std::span<const int> indices);

// The frame of each object in a detector's answer.
std::vector<int> FramesOfObjects(std::span<const WireTensor> answer);

}  // namespace convlane::models
