// How a convolution is put to oneDNN, in floats or in integers.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/cpu/onednn.h"

namespace convlane::cpu {

using ConvDescription = dnnl::convolution_forward::primitive_desc;

// oneDNN wants the groups as an axis of their own.
Operand Grouped(Operand weights, int64_t groups);

// Channels last, with no gaps.
Layout ImageLayout(const View& view);

// Of `weights`, only the shape counts. They are INT8 if x is UINT8.
ConvDescription DescribeConv(std::span<const Window> windows, const View& x, const View& weights,
                             const Layout& bias, const View& result,
                             const dnnl::primitive_attr& attributes);

}  // namespace convlane::cpu
