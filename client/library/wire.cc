#include "client/library/wire.h"

#include <google/protobuf/io/coded_stream.h>
#include <grpcpp/create_channel.h>

#include <algorithm>
#include <array>
#include <climits>
#include <utility>

#include "absl/functional/overload.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "proto/inference.pb.h"
#include "proto/wire_format.h"

namespace convlane::client {
namespace {

grpc::Slice Share(const Tensor& tensor) {
  auto* owner = new Tensor(tensor);
  return {owner->mutable_bytes().data(), owner->bytes().size(),
          [](void* held) { delete static_cast<Tensor*>(held); }, owner};
}

bool IsLocal(std::string_view address) {
  if (address.starts_with("unix:")) return true;
  const std::string_view host = address.substr(0, address.rfind(':'));
  return host == "localhost" || host == "127.0.0.1" || host == "[::1]";
}

absl::StatusOr<Slices> WithinLimit(Slices slices) {
  size_t size = 0;
  for (const grpc::Slice& slice : slices) size += slice.size();
  if (size <= INT_MAX) return slices;
  return absl::InvalidArgumentError(
      absl::StrCat("the request has ", size, " bytes; gRPC's limit is ", INT_MAX));
}

}  // namespace

std::shared_ptr<grpc::Channel> OpenChannel(const Connection& connection) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // Where DNS is slow to answer this extra query, it would hold up the first call.
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  // A name with several addresses is several replicas, and each should get its share of calls.
  arguments.SetLoadBalancingPolicyName("round_robin");
  // Otherwise a stream waits for ever on a server that has died without a word.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // gRPC would send even these through the environment's proxy, which would see the token.
  if (IsLocal(connection.address)) {
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetString(GRPC_ARG_ADDRESS_HTTP_PROXY_ENABLED_ADDRESSES, "");
  }
  const std::optional<Tls>& tls = connection.tls;
  return grpc::CreateCustomChannel(connection.address,
                                   tls ? grpc::SslCredentials({.pem_root_certs = tls->authority,
                                                               .pem_private_key = tls->key,
                                                               .pem_cert_chain = tls->certificate})
                                       : grpc::InsecureChannelCredentials(),
                                   arguments);
}

absl::Status CheckToken(const Connection& connection) {
  if (!std::ranges::all_of(connection.token, absl::ascii_isprint)) {
    return absl::InvalidArgumentError("the token must be one line of printable ASCII");
  }
  if (connection.token.empty() || connection.tls || IsLocal(connection.address))
    return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the token would go to ", connection.address, " unencrypted; use TLS"));
}

void AddToken(const Connection& connection, grpc::ClientContext& context) {
  if (!connection.token.empty()) context.AddMetadata("authorization", "Bearer " + connection.token);
}

absl::Status ToStatus(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

std::string FieldPrefix(int field, size_t size) {
  using google::protobuf::io::CodedOutputStream;
  std::array<uint8_t, 16> bytes{};
  uint8_t* end = CodedOutputStream::WriteTagToArray(FieldTag::Delimited(field).bits, bytes.data());
  return {bytes.data(), CodedOutputStream::WriteVarint64ToArray(size, end)};
}

absl::StatusOr<Slices> Encode(const v1::RunRequest& request, const Tensor& data) {
  const size_t size = data.bytes().size();
  const std::string data_prefix = FieldPrefix(v1::Tensor::kDataFieldNumber, size);
  const std::string input_prefix =
      FieldPrefix(v1::RunRequest::kInputFieldNumber, data_prefix.size() + size);
  return WithinLimit(
      {grpc::Slice(request.SerializeAsString() + input_prefix + data_prefix), Share(data)});
}

inference::ModelInferRequest WithoutData(const InferRequest& request) {
  inference::ModelInferRequest message;
  message.set_model_name(request.model);
  message.set_model_version(request.version);
  for (const auto& [key, value] : request.parameters) {
    inference::InferParameter& parameter = (*message.mutable_parameters())[key];
    std::visit(absl::Overload{[&](bool flag) { parameter.set_bool_param(flag); },
                              [&](int64_t number) { parameter.set_int64_param(number); },
                              [&](double number) { parameter.set_double_param(number); },
                              [&](const std::string& text) { parameter.set_string_param(text); }},
               value);
  }
  for (const std::string& name : request.outputs) message.add_outputs()->set_name(name);
  for (const NamedTensor& input : request.inputs) {
    auto& described = *message.add_inputs();
    described.set_name(input.name);
    described.set_datatype(input.datatype);
    described.mutable_shape()->Assign(input.shape.begin(), input.shape.end());
  }
  return message;
}

absl::StatusOr<Slices> Encode(const InferRequest& request) {
  Slices slices = {grpc::Slice(WithoutData(request).SerializeAsString())};
  for (const NamedTensor& input : request.inputs) {
    slices.emplace_back(FieldPrefix(inference::ModelInferRequest::kRawInputContentsFieldNumber,
                                    input.raw.bytes().size()));
    slices.push_back(Share(input.raw));
  }
  return WithinLimit(std::move(slices));
}

}  // namespace convlane::client
