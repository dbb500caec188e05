// Refusals, for requests and settings.
#pragma once

#include <string>
#include <string_view>

#include "kernels/ops/errors.h"

namespace convlane::models {

// Someone else's text, cut short and made safe for a message or a log.
std::string Quoted(std::string_view text);

}  // namespace convlane::models
