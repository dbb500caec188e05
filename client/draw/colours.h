// Colours for classes, tracks and values.
#pragma once

#include <array>
#include <cstdint>

namespace convlane {

using Colour = std::array<uint8_t, 3>;  // RGB

// Each is as far as it can be from all those before it, as in Glasbey's palettes. They repeat after
// kDistinctColours.
inline constexpr int kDistinctColours = 101;
Colour DistinctColour(int64_t number);

// From dark purple at 0, through teal, to yellow at 1, as in the viridis map.
Colour ColourOfLevel(float level);

// Black or white, whichever is easier to read on `background`.
Colour InkFor(Colour background);

}  // namespace convlane
