// Filter by Fourier transforms, for large taps on 8-bit pictures.
//
// A transform spreads each value's rounding error, and any NaN, over a whole tile. That is far
// below one level of a picture, but no way to compute floats.
#pragma once

#include "kernels/host/array.h"
#include "kernels/ops/op.h"

namespace convlane::cpu {

// Does nothing, and returns false, unless it is both accurate enough and quicker than direct sums.
bool FilterByFourier(Border border, const host::Array& x, const host::Array& taps,
                     const host::Array& out);

}  // namespace convlane::cpu
