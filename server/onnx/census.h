// Counts what a serialised ONNX message holds, before protobuf allocates memory for it.
#pragma once

#include <string_view>

#include "absl/status/status.h"

namespace google::protobuf {
class Descriptor;
}

namespace convlane::onnx {

// INVALID_ARGUMENT past a limit on fields, nodes or branches. DATA_LOSS if it is no such message.
absl::Status CheckCounts(std::string_view bytes, const google::protobuf::Descriptor& type);

}  // namespace convlane::onnx
