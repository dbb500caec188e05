// A font of straight strokes, which scales to any picture and needs no font file.
#pragma once

#include <string_view>

namespace convlane {

// Glyphs lie on a grid: x from 0 to 4; y from 0 (capitals' top) through 6 (the baseline) to 8.
inline constexpr int kGlyphAdvance = 6;
inline constexpr int kGlyphHeight = 8;

// Polylines, separated by spaces; a point is its two digits, x and y. Outside ASCII, a "?".
std::string_view GlyphStrokes(char character);

}  // namespace convlane
