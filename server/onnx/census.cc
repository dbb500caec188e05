#include "server/onnx/census.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>

#include <tuple>

#include "absl/status/status_macros.h"
#include "proto/wire_format.h"
#include "server/onnx/limits.h"
#include "server/onnx/source.h"

namespace convlane::onnx {
namespace {

using google::protobuf::Descriptor;

class Census {
 public:
  explicit Census(std::string_view bytes)
      : input_(reinterpret_cast<const uint8_t*>(bytes.data()), static_cast<int>(bytes.size())) {}

  // Reads to the end of a message, which lies within `graphs` graphs.
  absl::Status Count(const Descriptor& type, int graphs = 0) {
    if (type.name() == "NodeProto" && ++nodes_ > kMaxNodes) {
      return Invalid("the model has more nodes than the limit, ", kMaxNodes);
    }
    if (type.name() == "GraphProto" && graphs++ > kMaxBranchDepth) {
      return Invalid("the model's subgraphs are nested deeper than the limit, ", kMaxBranchDepth);
    }
    while (input_.BytesUntilLimit() > 0) {
      if (++fields_ > kMaxFields) {
        return Invalid("the file has more protobuf fields than the limit, ", kMaxFields);
      }
      RETURN_IF_ERROR(CountField(type, graphs));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status CountField(const Descriptor& type, int graphs) {
    const auto broken = [] { return absl::DataLossError(""); };
    const FieldTag tag{input_.ReadTag()};
    const auto* field = tag.is_delimited() ? type.FindFieldByNumber(tag.number()) : nullptr;
    int length = 0;
    if (field == nullptr || field->message_type() == nullptr) {
      return SkipValue(input_, tag, length) ? absl::OkStatus() : broken();
    }
    if (!input_.ReadVarintSizeAsInt(&length) || length > input_.BytesUntilLimit()) return broken();
    const auto [limit, depth_left] = input_.IncrementRecursionDepthAndPushLimit(length);
    if (depth_left < 0) return broken();
    RETURN_IF_ERROR(Count(*field->message_type(), graphs));
    std::ignore = input_.DecrementRecursionDepthAndPopLimit(limit);
    return absl::OkStatus();
  }

  google::protobuf::io::CodedInputStream input_;
  int fields_ = 0;
  int nodes_ = 0;
};

}  // namespace

absl::Status CheckCounts(std::string_view bytes, const Descriptor& type) {
  return Census(bytes).Count(type);
}

}  // namespace convlane::onnx
