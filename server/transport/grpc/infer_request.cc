#include "server/transport/grpc/infer_request.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/request/tensors.h"
#include "text/quoted.h"

namespace convlane::rpc {
namespace {

using inference::InferParameter;
using inference::InferTensorContents;
using ParameterMap = google::protobuf::Map<std::string, InferParameter>;

absl::StatusOr<models::Parameters> ReadParameters(const ParameterMap& map) {
  models::Parameters parameters;
  for (const auto& [name, value] : map) {
    switch (value.parameter_choice_case()) {
      case InferParameter::kBoolParam:
        parameters[name] = value.bool_param();
        break;
      case InferParameter::kInt64Param:
        parameters[name] = value.int64_param();
        break;
      case InferParameter::kUint64Param:
        parameters[name] =
            static_cast<int64_t>(std::min<uint64_t>(value.uint64_param(), INT64_MAX));
        break;
      case InferParameter::kDoubleParam:
        parameters[name] = value.double_param();
        break;
      case InferParameter::kStringParam:
        parameters[name] = value.string_param();
        break;
      case InferParameter::PARAMETER_CHOICE_NOT_SET:
        return Invalid("parameter '", name, "' has no value");
    }
  }
  return parameters;
}

int CountValues(const InferTensorContents& contents) {
  return contents.bool_contents_size() + contents.int_contents_size() +
         contents.int64_contents_size() + contents.uint_contents_size() +
         contents.uint64_contents_size() + contents.fp32_contents_size() +
         contents.fp64_contents_size() + contents.bytes_contents_size();
}

// `field` is the one that the input's type uses.
template <class Element, class Field>
absl::StatusOr<std::string> Pack(const InferTensorContents& contents, const Field& field,
                                 std::string_view field_name) {
  if (field.size() != CountValues(contents)) return Invalid("its values belong in ", field_name);
  std::string raw;
  for (const auto& value : field) {
    if constexpr (std::is_same_v<Element, std::string>) {
      const auto length = static_cast<uint32_t>(value.size());
      raw.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(value);
    } else {
      const auto element = static_cast<Element>(value);
      if (std::is_integral_v<Element> && element != value) {
        return Invalid("the value ", value, " does not fit its type");
      }
      raw.append(reinterpret_cast<const char*>(&element), sizeof(element));
    }
  }
  return raw;
}

absl::StatusOr<std::string> PackContents(std::string_view type, const InferTensorContents& c) {
  if (type == "FP32") return Pack<float>(c, c.fp32_contents(), "fp32_contents");
  if (type == "FP64") return Pack<double>(c, c.fp64_contents(), "fp64_contents");
  if (type == "UINT8") return Pack<uint8_t>(c, c.uint_contents(), "uint_contents");
  if (type == "UINT16") return Pack<uint16_t>(c, c.uint_contents(), "uint_contents");
  if (type == "UINT32") return Pack<uint32_t>(c, c.uint_contents(), "uint_contents");
  if (type == "UINT64") return Pack<uint64_t>(c, c.uint64_contents(), "uint64_contents");
  if (type == "INT8") return Pack<int8_t>(c, c.int_contents(), "int_contents");
  if (type == "INT16") return Pack<int16_t>(c, c.int_contents(), "int_contents");
  if (type == "INT32") return Pack<int32_t>(c, c.int_contents(), "int_contents");
  if (type == "INT64") return Pack<int64_t>(c, c.int64_contents(), "int64_contents");
  if (type == "BOOL") return Pack<bool>(c, c.bool_contents(), "bool_contents");
  if (type == "BYTES") return Pack<std::string>(c, c.bytes_contents(), "bytes_contents");
  return Invalid("that type has no typed contents; send it in raw_input_contents");
}

}  // namespace

absl::StatusOr<models::Request> ReadInferRequest(const inference::ModelInferRequest& message,
                                                 std::vector<absl::Cord> raw,
                                                 shm::SharedTensors& shared) {
  models::Request request;
  ASSIGN_OR_RETURN(request.parameters, ReadParameters(message.parameters()));
  size_t in_message = 0;
  for (const auto& input : message.inputs()) {
    ASSIGN_OR_RETURN(models::Parameters given, ReadParameters(input.parameters()));
    if (input.shape_size() > kMaxRank) {
      return Invalid("input '", input.name(), "' has ", input.shape_size(), " axes; the limit is ",
                     kMaxRank);
    }
    request.inputs.push_back({.name = input.name(),
                              .datatype = input.datatype(),
                              .shape = Dims(input.shape().begin(), input.shape().end())});
    ASSIGN_OR_RETURN(const bool is_shared, shared.ReadInput(given, request.inputs.back()));
    RETURN_IF_ERROR(models::CheckInputParameters(input.name(), given));
    if ((is_shared || !raw.empty()) && CountValues(input.contents()) > 0) {
      return Invalid("input '", input.name(), "' has contents, beside ",
                     is_shared ? "shared memory" : "raw_input_contents", "; use only one of them");
    }
    if (is_shared) continue;
    if (raw.empty()) {
      absl::StatusOr<std::string> packed = PackContents(input.datatype(), input.contents());
      if (!packed.ok()) {
        return Invalid("input '", input.name(), "' is ", input.datatype(), ": ",
                       packed.status().message());
      }
      request.inputs.back().data = *std::move(packed);
    } else if (in_message < raw.size()) {
      request.inputs.back().data = std::move(raw[in_message]);
    }
    ++in_message;
  }
  if (!raw.empty() && raw.size() != in_message) {
    return Invalid("raw_input_contents has ", raw.size(), " entries; expected ", in_message,
                   ", one for each input that is not in shared memory");
  }

  for (const auto& output : message.outputs()) {
    ASSIGN_OR_RETURN(models::Parameters given, ReadParameters(output.parameters()));
    RETURN_IF_ERROR(shared.PlaceOutput(given, output.name()));
    ASSIGN_OR_RETURN(request.outputs.emplace_back(),
                     models::ReadRequestedOutput(output.name(), given));
  }
  return request;
}

}  // namespace convlane::rpc
