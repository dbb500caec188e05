// What an ONNX file holds, in types of our own, so that only its reader needs protobuf.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "kernels/ops/errors.h"
#include "kernels/ops/tensor.h"
#include "server/graph/quoted.h"
#include "server/onnx/model.h"

namespace convlane::onnx {

inline constexpr int kNewestOpset = 29;

struct Body;

// Types that a Tensor lacks. It holds a DOUBLE as an INT64 of the same bits, and an INT16 as INT32.
enum class StandsFor : uint8_t { kItself, kDouble, kInt16 };

// A status says why the attribute could not be read; that matters only if its node is needed.
using Attribute = std::variant<int64_t, float, std::string, Dims, std::vector<float>, Tensor,
                               std::shared_ptr<const Body>, std::vector<std::string>, absl::Status>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct Node {
  std::string name;  // Its first output's, if the file gives none.
  std::string op;    // "Conv"; outside the standard domain, "com.microsoft.FusedConv".
  std::vector<std::string> inputs;   // Empty where left out.
  std::vector<std::string> outputs;  // Empty where nothing reads it.
  Attributes attributes;
  StandsFor stands_for = StandsFor::kItself;  // Its tensor attribute, or the result of a Cast.
};

// The model's graph, or a branch of an If.
struct Body {
  std::vector<Node> nodes;
  std::map<std::string, absl::StatusOr<Tensor>> initializers;  // An error if of unsupported type.
  std::map<std::string, StandsFor> initializer_types;
  std::vector<std::string> outputs;
  std::vector<std::string> free_names;  // What it reads and does not define.
};

struct Source {
  int opset = 0;
  Body body;
  std::vector<Port> inputs;
  std::vector<Port> listed_initializers;  // Those that the file also lists as inputs.
  std::vector<Port> outputs;              // As declared, which may be with no shape.
  std::map<std::string, std::string> metadata;
  std::vector<std::string> unsupported;  // Problems that belong to no node.
};

absl::StatusOr<Source> ReadSource(const std::filesystem::path& path,
                                  const FileObserver& before_reading);

// Drops what no output needs, puts the nodes in an order that is right to run (converters do not
// always), and sets free_names.
absl::Status Arrange(Body& body);

// For a TensorProto.DataType. DOUBLE, BFLOAT16 and INT16 become the nearest that we have.
absl::StatusOr<DType> DTypeOf(int64_t onnx_type);

using graph::Quoted;

template <class... Parts>
absl::Status Unsupported(const Parts&... parts) {
  return absl::UnimplementedError(absl::StrCat(parts...));
}

}  // namespace convlane::onnx
