// Small ONNX files whose results can be worked out by hand.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/ops/tensor.h"

namespace convlane::test {

using Metadata = std::map<std::string, std::string>;

// The bytes of a file, from a graph in ONNX's text syntax that may use `constants` by name.
std::string Onnx(std::string_view graph, const std::map<std::string, Tensor>& constants = {},
                 const Metadata& metadata = {});

// y = x * factor, on [N, 4].
std::string Scaler(float factor);
// Scaler(factor), where the factor is the four bytes of the file `location`.
std::string ExternalScaler(const std::string& location);

// Takes [1, 3, 64, 64]. Gives `head` for every picture but an all-black one, for which it gives
// NaN.
std::string FixedHead(const Tensor& head, const Metadata& metadata = {});

// [1, anchors, channels], or transposed: zeros, but for the start of some anchors.
Tensor Head(int anchors, int channels, const std::map<int, std::vector<float>>& rows,
            bool transposed = false);

}  // namespace convlane::test
