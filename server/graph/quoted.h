// Names in messages.
#pragma once

#include <string>
#include <string_view>

namespace convlane::graph {

// Text from a model's file, fit for a message: quoted, escaped and of bounded length.
std::string Quoted(std::string_view text);

}  // namespace convlane::graph
