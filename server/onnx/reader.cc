// ONNX's messages to a Source. Only this file and functions.cc include ONNX's headers.
#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "onnx/onnx_pb.h"
#include "server/onnx/census.h"
#include "server/onnx/checks/known_doubles.h"
#include "server/onnx/files.h"
#include "server/onnx/functions.h"
#include "server/onnx/limits.h"
#include "server/onnx/source.h"

namespace convlane::onnx {
namespace {

using ::onnx::AttributeProto;
using ::onnx::TensorProto;

bool IsStandardDomain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

absl::Status UnsupportedType(int64_t onnx_type) {
  const bool known = onnx_type == static_cast<int>(onnx_type) &&
                     TensorProto::DataType_IsValid(static_cast<int>(onnx_type));
  const std::string name =
      known ? std::string(TensorProto::DataType_Name(static_cast<TensorProto::DataType>(onnx_type)))
            : absl::StrCat(onnx_type);
  return Unsupported("the type ", name, " is not supported; export the model with ",
                     absl::StrContains(name, "INT") ? "INT32 or INT64" : "FLOAT", " in its place");
}

StandsFor StandInFor(int64_t onnx_type) {
  if (onnx_type == TensorProto::DOUBLE) return StandsFor::kDouble;
  return onnx_type == TensorProto::INT16 ? StandsFor::kInt16 : StandsFor::kItself;
}

template <class To, class From>
absl::StatusOr<Tensor> Converted(const TensorType& type, const From* values, int64_t count) {
  if (count != type.elements()) {
    return Invalid("there are ", count, " values; ", ToString(type), " needs ", type.elements());
  }
  Tensor tensor(type);
  std::transform(values, values + count, tensor.mutable_values<To>().begin(),
                 [](From value) { return static_cast<To>(value); });
  return tensor;
}

// A BFLOAT16 is the upper half of an FP32.
template <class Bits>
absl::StatusOr<Tensor> FromBfloat16(const TensorType& type, const Bits* bits, int64_t count) {
  ASSIGN_OR_RETURN(Tensor tensor, Converted<uint32_t>(type, bits, count));
  for (uint32_t& element : tensor.template mutable_values<uint32_t>()) element <<= 16;
  return tensor;
}

// A FLOAT8E4M3FN has a sign, 4 bits of exponent and 3 of fraction. All ones are NaN.
template <class Bits>
absl::StatusOr<Tensor> FromFloat8(const TensorType& type, const Bits* bits, int64_t count) {
  ASSIGN_OR_RETURN(Tensor tensor, Converted<float>(type, bits, count));
  std::transform(bits, bits + count, tensor.template mutable_values<float>().begin(), [](int code) {
    const int exponent = code >> 3 & 15;
    const auto digits = static_cast<float>((code & 7) + (exponent > 0 ? 8 : 0));
    const float size = (code & 127) == 127 ? NAN : std::ldexp(digits, std::max(exponent, 1) - 10);
    return (code & 128) != 0 ? -size : size;
  });
  return tensor;
}

absl::StatusOr<Tensor> FromFields(const TensorType& type, const TensorProto& proto) {
  const auto from = [&]<class To>(To, const auto& field) {
    return Converted<To>(type, field.data(), field.size());
  };
  switch (proto.data_type()) {
    case TensorProto::FLOAT:
      return from(float{}, proto.float_data());
    case TensorProto::DOUBLE:
      return from(double{}, proto.double_data());
    case TensorProto::INT64:
      return from(int64_t{}, proto.int64_data());
    case TensorProto::BFLOAT16:
      return FromBfloat16(type, proto.int32_data().data(), proto.int32_data_size());
    case TensorProto::FLOAT8E4M3FN:
      return FromFloat8(type, proto.int32_data().data(), proto.int32_data_size());
    case TensorProto::FLOAT16:  // As bit patterns.
      return from(uint16_t{}, proto.int32_data());
    default:
      return VisitDType(type.dtype(), [&](auto zero) { return from(zero, proto.int32_data()); });
  }
}

int64_t StoredBytes(const TensorType& type, int onnx_type) {
  if (onnx_type == TensorProto::FLOAT8E4M3FN) return type.elements();
  const bool is_widened = onnx_type == TensorProto::INT16 || onnx_type == TensorProto::BFLOAT16;
  return is_widened ? type.elements() * 2 : type.bytes();
}

absl::StatusOr<Tensor> FromRaw(const TensorType& type, int onnx_type, std::string bytes) {
  if (std::ssize(bytes) != StoredBytes(type, onnx_type)) {
    return Invalid("the data has ", bytes.size(), " bytes; the shape ", ToString(type.shape()),
                   " needs ", StoredBytes(type, onnx_type));
  }
  const auto owner = std::make_shared<std::string>(std::move(bytes));
  auto* data = reinterpret_cast<std::byte*>(owner->data());
  switch (onnx_type) {
    case TensorProto::INT16:
      return Converted<int32_t>(type, reinterpret_cast<int16_t*>(data), type.elements());
    case TensorProto::BFLOAT16:
      return FromBfloat16(type, reinterpret_cast<uint16_t*>(data), type.elements());
    case TensorProto::FLOAT8E4M3FN:
      return FromFloat8(type, reinterpret_cast<uint8_t*>(data), type.elements());
    case TensorProto::BOOL:
      return Converted<bool>(type, reinterpret_cast<uint8_t*>(data), type.elements());
    default:
      return Tensor(type, std::shared_ptr<std::byte>(owner, data));
  }
}

absl::Status ReadPort(const ::onnx::ValueInfoProto& proto, bool is_input, Port& port) {
  port.name = proto.name();
  if (!is_input && proto.type().value_case() == ::onnx::TypeProto::VALUE_NOT_SET)
    return absl::OkStatus();
  if (!proto.type().has_tensor_type()) return Unsupported("only tensors are supported");
  const ::onnx::TypeProto::Tensor& type = proto.type().tensor_type();
  if (StandInFor(type.elem_type()) != StandsFor::kItself) return UnsupportedType(type.elem_type());
  ASSIGN_OR_RETURN(port.dtype, DTypeOf(type.elem_type()));
  if (is_input && !type.has_shape()) return Unsupported("its number of axes is not stated");
  for (const auto& dim : type.shape().dim()) {
    port.shape.push_back(dim.has_dim_value() && dim.dim_value() >= 0 ? dim.dim_value() : kDynamic);
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorType> TypeOf(const TensorProto& proto) {
  // Only constants: nothing but QuantizeLinear rounds to FP8.
  const bool is_float8 = proto.data_type() == TensorProto::FLOAT8E4M3FN;
  ASSIGN_OR_RETURN(const DType dtype, is_float8 ? DType::kFloat32 : DTypeOf(proto.data_type()));
  const bool is_double = proto.data_type() == TensorProto::DOUBLE;
  return TensorType::Make(is_double ? DType::kInt64 : dtype,
                          Dims(proto.dims().begin(), proto.dims().end()));
}

int64_t ExternalBytes(const TensorProto& proto) {
  if (proto.data_location() != TensorProto::EXTERNAL) return 0;
  const absl::StatusOr<TensorType> type = TypeOf(proto);
  return type.ok() ? StoredBytes(*type, proto.data_type()) : 0;
}

int64_t ExternalBytes(const ::onnx::GraphProto& graph) {
  int64_t bytes = 0;
  for (const TensorProto& tensor : graph.initializer()) bytes += ExternalBytes(tensor);
  for (const ::onnx::NodeProto& node : graph.node()) {
    for (const AttributeProto& attribute : node.attribute()) {
      bytes += ExternalBytes(attribute.t()) + ExternalBytes(attribute.g());
    }
  }
  return bytes;
}

absl::Status CheckEnds(std::string_view whose, size_t inputs, size_t outputs) {
  if (std::max(inputs, outputs) <= kMaxListLength) return absl::OkStatus();
  return Invalid(whose, " has ", std::max(inputs, outputs),
                 inputs > outputs ? " inputs" : " outputs", "; the limit is ", kMaxListLength);
}

// Takes the bytes of tensors out of the messages that it reads.
class Reader {
 public:
  explicit Reader(ModelFiles files) : files_(std::move(files)) {}

  absl::StatusOr<Source> ReadModel(::onnx::ModelProto& model) {
    Source source;
    int64_t opset = 0;
    const auto note = [&](const auto& imports) {
      for (const auto& import : imports) {
        if (IsStandardDomain(import.domain())) opset = import.version();
      }
    };
    // ONNX wants a function's operators to mean the same in the model's opset, if that has one.
    for (const auto& function : model.functions()) note(function.opset_import());
    note(model.opset_import());
    if (opset < 1 || opset > kNewestOpset) {
      source.unsupported.push_back(
          absl::StrCat("the opset is ", opset, "; 7 to ", kNewestOpset, " are supported"));
    }
    source.opset = static_cast<int>(std::clamp<int64_t>(opset, 1, kNewestOpset));
    for (const auto& entry : model.metadata_props()) source.metadata[entry.key()] = entry.value();

    ::onnx::GraphProto& graph = *model.mutable_graph();
    if (const int64_t bytes = ExternalBytes(graph); bytes > kMaxExternalBytes) {
      return Invalid("the model has ", bytes, " bytes of external data; the limit is ",
                     kMaxExternalBytes);
    }
    ASSIGN_OR_RETURN(source.body, ReadBody(graph));
    const auto is_weight = [&](const ::onnx::ValueInfoProto& input) {
      return source.body.initializers.contains(input.name());
    };
    RETURN_IF_ERROR(CheckEnds("the model",
                              std::ranges::count_if(graph.input(), std::not_fn(is_weight)),
                              graph.output_size()));
    const auto add_port = [&](const ::onnx::ValueInfoProto& proto, bool is_input) {
      Port& port = (is_input ? source.inputs : source.outputs).emplace_back();
      const absl::Status status = ReadPort(proto, is_input, port);
      if (status.ok()) return;
      source.unsupported.push_back(absl::StrCat(is_input ? "input " : "output ",
                                                Quoted(proto.name()), ": ", status.message()));
    };
    for (const auto& input : graph.input()) {
      if (!is_weight(input)) {
        add_port(input, true);
      } else if (Port port; ReadPort(input, true, port).ok()) {
        source.listed_initializers.push_back(std::move(port));
      }
    }
    for (const auto& output : graph.output()) add_port(output, false);
    RETURN_IF_ERROR(Arrange(source.body));
    return source;
  }

  absl::StatusOr<Tensor> ReadTensor(TensorProto& proto) {
    ASSIGN_OR_RETURN(const TensorType type, TypeOf(proto));
    if (proto.data_location() == TensorProto::EXTERNAL) {
      ASSIGN_OR_RETURN(std::string bytes, ReadBytes(proto, StoredBytes(type, proto.data_type())));
      return FromRaw(type, proto.data_type(), std::move(bytes));
    }
    if (proto.raw_data().empty()) return FromFields(type, proto);
    return FromRaw(type, proto.data_type(), std::move(*proto.mutable_raw_data()));
  }

 private:
  absl::StatusOr<std::string> ReadBytes(const TensorProto& proto, int64_t size) {
    ExternalData data;
    for (const auto& entry : proto.external_data()) {
      const std::string& key = entry.key();
      if (key == "location") data.location = entry.value();
      if (key != "offset" && key != "length") continue;
      if (!absl::SimpleAtoi(entry.value(),
                            key == "offset" ? &data.offset : &data.length.emplace())) {
        return Invalid("the external data's ", key, " is ", Quoted(entry.value()),
                       "; it must be a number");
      }
    }
    absl::StatusOr<std::string> bytes = files_.ReadExternal(data, size);
    if (!bytes.ok()) return About("external data " + Quoted(data.location), bytes.status());
    return bytes;
  }

  absl::StatusOr<Attribute> ReadAttribute(AttributeProto& proto) {
    switch (proto.type()) {
      case AttributeProto::INT:
        return Attribute(proto.i());
      case AttributeProto::FLOAT:
        return Attribute(proto.f());
      case AttributeProto::STRING:
        return Attribute(proto.s());
      case AttributeProto::INTS:
        return Attribute(Dims(proto.ints().begin(), proto.ints().end()));
      case AttributeProto::FLOATS:
        return Attribute(std::vector<float>(proto.floats().begin(), proto.floats().end()));
      case AttributeProto::STRINGS:
        return Attribute(std::vector<std::string>(proto.strings().begin(), proto.strings().end()));
      case AttributeProto::TENSOR: {
        ASSIGN_OR_RETURN(Tensor tensor, ReadTensor(*proto.mutable_t()));
        return Attribute(std::move(tensor));
      }
      case AttributeProto::GRAPH: {  // kMaxBranchDepth bounds this recursion.
        ASSIGN_OR_RETURN(Body body, ReadBody(*proto.mutable_g()));
        RETURN_IF_ERROR(Arrange(body));
        return Attribute(std::make_shared<const Body>(std::move(body)));
      }
      default:
        return Unsupported("its kind of value is not supported");
    }
  }

  absl::StatusOr<Node> ReadNode(::onnx::NodeProto& proto) {
    const std::string& name =
        proto.name().empty() && !proto.output().empty() ? proto.output(0) : proto.name();
    RETURN_IF_ERROR(CheckEnds("node " + Quoted(name), proto.input_size(), proto.output_size()));
    Node node{.name = name.substr(0, kMaxNodeName),
              .op = IsStandardDomain(proto.domain()) ? proto.op_type()
                                                     : proto.domain() + "." + proto.op_type(),
              .inputs = {proto.input().begin(), proto.input().end()},
              .outputs = {proto.output().begin(), proto.output().end()}};
    while (!node.outputs.empty() && node.outputs.back().empty()) node.outputs.pop_back();
    for (AttributeProto& attribute : *proto.mutable_attribute()) {
      const absl::StatusOr<Attribute> value = ReadAttribute(attribute);
      if (!value.ok() && !absl::IsUnimplemented(value.status())) {
        return About("node " + Quoted(node.name), value.status());
      }
      if (node.attributes.contains(attribute.name())) continue;
      if (attribute.name() == "value" && attribute.type() == AttributeProto::TENSOR) {
        node.stands_for = StandInFor(attribute.t().data_type());
      }
      if (attribute.name() == "to") node.stands_for = StandInFor(attribute.i());
      node.attributes.emplace(attribute.name(), value.ok() ? *value : Attribute(value.status()));
    }
    return node;
  }

  absl::StatusOr<Body> ReadBody(::onnx::GraphProto& graph) {
    Body body;
    for (TensorProto& proto : *graph.mutable_initializer()) {
      absl::StatusOr<Tensor> tensor = ReadTensor(proto);
      if (!tensor.ok() && !absl::IsUnimplemented(tensor.status())) {
        return About("initializer " + Quoted(proto.name()), tensor.status());
      }
      body.initializers.insert_or_assign(proto.name(), std::move(tensor));
      body.initializer_types[proto.name()] = StandInFor(proto.data_type());
    }
    for (const auto& sparse : graph.sparse_initializer()) {
      body.initializers.emplace(sparse.values().name(),
                                Unsupported("sparse tensors are not supported"));
    }
    for (::onnx::NodeProto& node : *graph.mutable_node()) {
      ASSIGN_OR_RETURN(body.nodes.emplace_back(), ReadNode(node));
    }
    for (const auto& output : graph.output()) body.outputs.push_back(output.name());
    return body;
  }

  ModelFiles files_;
};

absl::Status Parse(const std::filesystem::path& path, google::protobuf::Message& message) {
  ASSIGN_OR_RETURN(const std::string bytes, ReadMessage(path));
  if (bytes.empty()) return Invalid("the file is empty");
  if (bytes.starts_with("version https://git-lfs")) {
    return Invalid("the file is a Git LFS pointer; `git lfs pull` fetches the model");
  }
  absl::Status counted = CheckCounts(bytes, *message.GetDescriptor());
  if (absl::IsInvalidArgument(counted)) return counted;
  if (counted.ok() && message.ParseFromString(bytes)) return absl::OkStatus();
  return Invalid("the file is not ONNX, or is cut short: it has ", bytes.size(),
                 " bytes and begins ", Quoted(std::string_view(bytes).substr(0, 16)));
}

}  // namespace

absl::StatusOr<DType> DTypeOf(int64_t onnx_type) {
  switch (onnx_type) {
    case TensorProto::FLOAT:
    case TensorProto::DOUBLE:
    case TensorProto::BFLOAT16:
      return DType::kFloat32;
    case TensorProto::FLOAT16:
      return DType::kFloat16;
    case TensorProto::UINT8:
      return DType::kUint8;
    case TensorProto::UINT16:
      return DType::kUint16;
    case TensorProto::INT8:
      return DType::kInt8;
    case TensorProto::INT16:
    case TensorProto::INT32:
      return DType::kInt32;
    case TensorProto::INT64:
      return DType::kInt64;
    case TensorProto::BOOL:
      return DType::kBool;
    default:
      return UnsupportedType(onnx_type);
  }
}

absl::StatusOr<Source> ReadSource(const std::filesystem::path& path,
                                  const FileObserver& before_reading) {
  ::onnx::ModelProto model;
  RETURN_IF_ERROR(Parse(path, model));
  // The opsets are written after the graph, so a file that was cut at a field's end lacks them.
  if (model.graph().output().empty() || model.opset_import().empty()) {
    return Invalid("the file is not an ONNX model, or is cut short: it has no ",
                   model.graph().output().empty() ? "graph with outputs" : "opset");
  }
  RETURN_IF_ERROR(InlineFunctions(model));
  return Reader(ModelFiles(path, before_reading)).ReadModel(model);
}

absl::StatusOr<Tensor> LoadTensor(const std::filesystem::path& path) {
  TensorProto proto;
  RETURN_IF_ERROR(Parse(path, proto));
  ASSIGN_OR_RETURN(const Tensor tensor, Reader(ModelFiles(path, {})).ReadTensor(proto));
  return proto.data_type() == TensorProto::DOUBLE ? Narrowed(tensor) : tensor;
}

}  // namespace convlane::onnx
