// The interface of libconvlane_font.so, which sets text with Pango.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace convlane {

struct Lettering {
  int height = 0;
  int width = 0;
  std::vector<uint8_t> cover;  // [height, width], from 0 to 255.
};

// Sets one line of valid UTF-8 in letters of `size` pixels, and ends it with an ellipsis if it is
// wider than `most_width`. Fails if the module's font is missing. Any thread may call it.
extern "C" bool ConvlaneTypeset(std::string_view text, int size, int most_width, Lettering* result);

}  // namespace convlane
