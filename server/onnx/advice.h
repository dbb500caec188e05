#pragma once

#include <string_view>

namespace convlane::onnx {

// What the owner of a model can do about an operator that is not supported.
std::string_view AdviceOn(std::string_view op);

}  // namespace convlane::onnx
