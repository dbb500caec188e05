// Text as pixels. The font library is loaded at the first call.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "client/font/typesetter.h"

namespace convlane {

// One line of any bytes, made Printable, in letters of `size` pixels. If it is wider than
// `most_width`, it ends in an ellipsis. Any thread may call it.
absl::StatusOr<Lettering> Typeset(std::string_view text, int size, int most_width);

}  // namespace convlane
