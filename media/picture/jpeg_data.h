// A JPEG scan's coded data, and the signs of damage that the CPU's and the GPU's paths share.
#pragma once

#include <cstdint>
#include <span>

namespace convlane {

inline constexpr int kJpegFirstRestart = 0xD0;
inline constexpr int kJpegStartOfImage = 0xD8;
inline constexpr int kJpegEndOfImage = 0xD9;
inline constexpr int kJpegStartOfScan = 0xDA;
inline constexpr int kJpegEndOfBlock = 0;  // An AC symbol.

// Moves the bytes before the next marker to `to`, without the zeros that follow each 0xFF. Returns
// the byte after the 0xFF that stopped it, or 0 if there is none. `to` has room for all of `rest`.
int TakeCodedData(std::span<const uint8_t>& rest, uint8_t*& to);

// Whether a sequential scan has zeros in place of lost bytes. They are legal codes, but unless they
// end each block at once, they spell a row of equal coefficients that no picture has.
bool HasZeroedStretch(std::span<const uint8_t> data);

// The largest DC value, in steps of that size. 8-bit samples give half of it.
constexpr int MaxDcSteps(int step) { return 2047 / (step > 0 ? step : 1); }

}  // namespace convlane
