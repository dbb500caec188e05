#include "client/library/client.h"

#include <grpcpp/generic/generic_stub_callback.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <algorithm>
#include <functional>
#include <future>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/library/replies.h"
#include "client/library/shared_memory.h"
#include "client/library/wire.h"
#include "kernels/ops/pages.h"
#include "proto/inference.pb.h"

namespace convlane::client {
namespace {

// Protobuf would grow a large field in steps, in small pages. It fills these strings instead.
void MakeRoom(std::string& field, size_t bytes) {
  field.reserve(bytes);
  AdviseHugePages(field.data(), bytes);
}
void MakeRoom(google::protobuf::MessageLite& /*response*/, size_t /*bytes*/) {}
void MakeRoom(v1::RunResponse& response, size_t bytes) {
  MakeRoom(*response.mutable_output()->mutable_data(), bytes);
}
void MakeRoom(inference::ModelInferResponse& response, size_t bytes) {
  MakeRoom(*response.add_raw_output_contents(), bytes);
  response.mutable_raw_output_contents()->RemoveLast();  // The next to be added reuses it.
}

template <class Response>
absl::Status Call(const Connection& connection, const std::shared_ptr<grpc::Channel>& channel,
                  std::string_view service, std::string_view method, const Slices& request,
                  Response& response) {
  RETURN_IF_ERROR(CheckToken(connection));
  grpc::ClientContext context;
  AddToken(connection, context);
  context.set_deadline(absl::ToChronoTime(absl::Now() + connection.timeout));
  const grpc::ByteBuffer sent(request.data(), request.size());
  grpc::ByteBuffer received;
  const auto done = std::make_shared<std::promise<grpc::Status>>();
  std::future<grpc::Status> result = done->get_future();
  grpc::GenericStubCallback(channel).UnaryCall(
      &context, absl::StrCat(service, method), {}, &sent, &received,
      [done](const grpc::Status& status) { done->set_value(status); });
  const absl::Status status = ToStatus(result.get());
  if (absl::IsUnavailable(status) && channel->GetState(false) == GRPC_CHANNEL_TRANSIENT_FAILURE) {
    return absl::UnavailableError(
        absl::StrCat("no server answers at ", connection.address, " (", status.message(), ")"));
  }
  RETURN_IF_ERROR(status);
  grpc::ProtoBufferReader reader(&received);
  MakeRoom(response, received.Length());
  if (response.MergeFromBoundedZeroCopyStream(&reader, static_cast<int>(received.Length())))
    return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("the reply is not a ", response.GetTypeName()));
}

absl::StatusOr<RunReply> CallRun(const Connection& connection,
                                 const std::shared_ptr<grpc::Channel>& channel,
                                 const v1::RunRequest& request, const Tensor& data) {
  ASSIGN_OR_RETURN(const Slices slices, Encode(request, data));
  v1::RunResponse response;
  RETURN_IF_ERROR(Call(connection, channel, kOperationsService, "Run", slices, response));
  ASSIGN_OR_RETURN(const TensorType type, TypeOf(response.output()));
  ASSIGN_OR_RETURN(Tensor output, Adopt(type, *response.mutable_output()->mutable_data()));
  return RunReply{std::move(output), std::move(response)};
}

Slices Serialized(const google::protobuf::MessageLite& message) {
  return {grpc::Slice(message.SerializeAsString())};
}

absl::Status TooShort(std::string_view buffer, size_t size, const TensorType& type) {
  return absl::InvalidArgumentError(absl::StrCat("the ", buffer, " buffer has ", size, " bytes; ",
                                                 convlane::ToString(type), " needs ",
                                                 type.bytes()));
}

}  // namespace

Client::Client(Connection connection)
    : connection_(std::move(connection)), channel_(OpenChannel(connection_)) {
  if (connection_.shared_memory) shared_memory_ = std::make_shared<SharedMemory>(*this);
}

absl::StatusOr<RunReply> Client::Run(v1::RunRequest request, const Tensor& input) const {
  request.clear_input();
  RETURN_IF_ERROR(Describe(input.type(), *request.mutable_input()));
  return CallRun(connection_, channel_, request, input);
}

absl::StatusOr<v1::RunResponse> Client::RunInto(const v1::RunRequest& request,
                                                std::span<const std::byte> input,
                                                std::span<std::byte> output) const {
  ASSIGN_OR_RETURN(const TensorType type, TypeOf(request.input()));
  if (std::ssize(input) < type.bytes()) return TooShort("input", input.size(), type);
  constexpr std::less<const std::byte*> kBefore;
  if (kBefore(input.data(), output.data() + output.size()) &&
      kBefore(output.data(), input.data() + input.size())) {
    return absl::InvalidArgumentError("the input and output buffers overlap");
  }
  ASSIGN_OR_RETURN(const TensorType bytes, TensorType::Make(DType::kUint8, {std::ssize(input)}));
  ASSIGN_OR_RETURN(const Tensor copy, Tensor::FromBytes(bytes, input));
  ASSIGN_OR_RETURN(RunReply reply, CallRun(connection_, channel_, request, copy));
  if (output.size() < reply.output.bytes().size()) {
    return TooShort("output", output.size(), reply.output.type());
  }
  std::ranges::copy(reply.output.bytes(), output.begin());
  return std::move(reply.response);
}

absl::StatusOr<InferReply> Client::Infer(const InferRequest& request) const {
  absl::StatusOr<InferReply> reply = InferOnce(request);
  if (shared_memory_ && shared_memory_->ForgetIfLost(reply.status())) return InferOnce(request);
  return reply;
}

absl::StatusOr<InferReply> Client::InferOnce(const InferRequest& request) const {
  ASSIGN_OR_RETURN(const Slices slices,
                   shared_memory_ ? shared_memory_->Encode(request) : Encode(request));
  inference::ModelInferResponse response;
  RETURN_IF_ERROR(Call(connection_, channel_, kInferenceService, "ModelInfer", slices, response));
  return ReplyOf(response);
}

absl::StatusOr<std::vector<ModelStatus>> Client::ListModels() const {
  inference::RepositoryIndexResponse response;
  RETURN_IF_ERROR(Call(connection_, channel_, kInferenceService, "RepositoryIndex",
                       Serialized(inference::RepositoryIndexRequest()), response));
  std::vector<ModelStatus> models;
  for (const auto& model : response.models()) {
    models.push_back({model.name(), model.version(), model.state(), model.reason()});
  }
  return models;
}

absl::StatusOr<ModelInfo> Client::DescribeModel(const std::string& name,
                                                const std::string& version) const {
  inference::ModelMetadataRequest request;  // ModelConfigRequest has the same fields.
  request.set_name(name);
  request.set_version(version);
  inference::ModelMetadataResponse metadata;
  RETURN_IF_ERROR(Call(connection_, channel_, kInferenceService, "ModelMetadata",
                       Serialized(request), metadata));
  ModelInfo info;
  for (const auto& input : metadata.inputs()) info.inputs.push_back(InfoOf(input));
  for (const auto& output : metadata.outputs()) info.outputs.push_back(InfoOf(output));

  inference::ModelConfigResponse response;
  absl::Status status =
      Call(connection_, channel_, kInferenceService, "ModelConfig", Serialized(request), response);
  if (!status.ok() && !absl::IsUnimplemented(status)) return status;  // It is Triton's extension.
  auto& parameters = *response.mutable_config()->mutable_parameters();
  info.task = parameters["task"].string_value();
  info.why_tensors_only = parameters["tensors_only"].string_value();
  info.backend = parameters["backend"].string_value();
  info.precision = parameters["precision"].string_value();
  return info;
}

absl::Status Client::RegisterRegion(const std::string& name, const std::string& key,
                                    size_t bytes) const {
  inference::SystemSharedMemoryRegisterRequest request;
  request.set_name(name);
  request.set_key(key);
  request.set_byte_size(bytes);
  inference::SystemSharedMemoryRegisterResponse response;
  return Call(connection_, channel_, kInferenceService, "SystemSharedMemoryRegister",
              Serialized(request), response);
}

absl::Status Client::UnregisterRegion(const std::string& name) const {
  inference::SystemSharedMemoryUnregisterRequest request;
  request.set_name(name);
  inference::SystemSharedMemoryUnregisterResponse response;
  return Call(connection_, channel_, kInferenceService, "SystemSharedMemoryUnregister",
              Serialized(request), response);
}

}  // namespace convlane::client
