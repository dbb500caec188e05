// Lets loops that call these functions use glibc's vector versions, which <cmath> offers only
// under -ffast-math. They are accurate to 4 units in the last place, and keep NaN and infinity.
#pragma once

#include <cmath>

#ifndef __clang__
extern "C" {
[[gnu::simd("notinbranch")]] float cosf(float) noexcept;
[[gnu::simd("notinbranch")]] float expf(float) noexcept;
[[gnu::simd("notinbranch")]] float logf(float) noexcept;
[[gnu::simd("notinbranch")]] float powf(float, float) noexcept;
[[gnu::simd("notinbranch")]] float sinf(float) noexcept;
}
#endif
