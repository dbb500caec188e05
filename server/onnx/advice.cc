#include "server/onnx/advice.h"

#include "absl/strings/match.h"
#include "server/onnx/operand.h"

namespace convlane::onnx {

std::string_view AdviceOn(std::string_view op) {
  if (absl::StrContains(op, "NMS")) {
    return "export the detector without its NMS (nms=False), and let the server decode its boxes";
  }
  if (IsOneOf(op, "Compress Unique")) {
    return "its result's size depends on values, so export the model without its filtering, or "
           "with "
           "Where or TopK in its place";
  }
  if (IsOneOf(op, "Loop Scan") || absl::StrContains(op, "Sequence")) {
    return "export the model by tracing, with fixed sizes, which unrolls its loops and lists";
  }
  for (const std::string_view part : {"uantize", "QLinear", "QAttention", "NBits"}) {
    if (!absl::StrContains(op, part)) continue;
    return "quantise the model to 8 bits in the QDQ format, or use it as it was before it was "
           "quantised";
  }
  if (op.starts_with("com.microsoft.") || op.starts_with("com.ms.")) {
    return "use the model as it was before ONNX Runtime optimised it, or save it at the extended "
           "level or below";
  }
  if (absl::StrContains(op, "."))
    return "export the model with standard operators in place of custom ones";
  return "express it by supported operators, or cut the model before it with "
         "onnx.utils.extract_model";
}

}  // namespace convlane::onnx
