// Other people's text, made safe for messages and logs.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "kernels/ops/errors.h"

namespace convlane {

bool IsUtf8(std::string_view text);

// Between two marks, with escapes, and cut short after `max_bytes`.
std::string Quoted(std::string_view text, std::string_view mark = "'", size_t max_bytes = 80);

// `text`, cut to what a header and a protobuf string can carry.
std::string Sendable(std::string_view text);

// What a file that holds a token or a key means: its text less a byte order mark and outer space.
std::string_view SecretIn(std::string_view file);

}  // namespace convlane
