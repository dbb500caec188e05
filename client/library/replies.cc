#include "client/library/replies.h"

#include <memory>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "proto/inference.pb.h"

namespace convlane::client {
namespace {

Parameters::mapped_type ValueOf(const inference::InferParameter& parameter) {
  if (parameter.has_bool_param()) return parameter.bool_param();
  if (parameter.has_int64_param()) return parameter.int64_param();
  if (parameter.has_uint64_param()) return static_cast<int64_t>(parameter.uint64_param());
  if (parameter.has_double_param()) return parameter.double_param();
  return parameter.string_param();
}

}  // namespace

absl::StatusOr<Tensor> Adopt(const TensorType& type, std::string& data) {
  if (std::ssize(data) != type.bytes()) {
    return absl::DataLossError(absl::StrCat("the reply has ", data.size(), " bytes; ",
                                            convlane::ToString(type), " needs ", type.bytes()));
  }
  const auto owner = std::make_shared<std::string>(std::exchange(data, {}));
  return Tensor(type,
                std::shared_ptr<std::byte>(owner, reinterpret_cast<std::byte*>(owner->data())));
}

absl::StatusOr<InferReply> ReplyOf(inference::ModelInferResponse& response) {
  if (response.raw_output_contents_size() != response.outputs_size()) {
    return absl::DataLossError("the server answered with typed contents, not raw ones");
  }
  InferReply reply;
  for (int i = 0; i < response.outputs_size(); ++i) {
    std::string& data = *response.mutable_raw_output_contents(i);
    ASSIGN_OR_RETURN(const TensorType bytes, TensorType::Make(DType::kUint8, {std::ssize(data)}));
    ASSIGN_OR_RETURN(Tensor raw, Adopt(bytes, data));
    reply.outputs.push_back({InfoOf(response.outputs(i)), std::move(raw)});
  }
  for (const auto& [key, value] : response.parameters()) reply.parameters[key] = ValueOf(value);
  return reply;
}

absl::Status StatusOf(const inference::ModelStreamInferResponse& response) {
  if (response.error_message().empty()) return absl::OkStatus();
  const auto& parameters = response.infer_response().parameters();
  const auto found = parameters.find("status_code");
  // Triton's streams give only a message.
  const int64_t code = found == parameters.end() ? 0 : found->second.int64_param();
  return {code == 0 ? absl::StatusCode::kUnknown : static_cast<absl::StatusCode>(code),
          response.error_message()};
}

}  // namespace convlane::client
