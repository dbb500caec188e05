#include "client/load/workload.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/library/replies.h"
#include "proto/inference.pb.h"
#include "proto/wire_format.h"

namespace convlane::load {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

// For a field whose tag has been read.
bool CopyField(CodedInputStream& input, FieldTag tag, CodedOutputStream& output) {
  output.WriteTag(tag.bits);
  uint64_t number = tag.kind() == FieldTag::kFixed64 ? sizeof(uint64_t) : sizeof(uint32_t);
  if (tag.kind() == FieldTag::kVarint || tag.is_delimited()) {
    if (!input.ReadVarint64(&number)) return false;
    output.WriteVarint64(number);
  }
  std::string bytes;
  if (tag.kind() != FieldTag::kVarint && !input.ReadString(&bytes, static_cast<int>(number)))
    return false;
  output.WriteString(bytes);
  return true;
}

// Copies a message but for one field, which `path` finds by a field number for each level.
bool CopyWithout(CodedInputStream& input, std::span<const int> path, std::string& copy) {
  google::protobuf::io::StringOutputStream sink(&copy);
  CodedOutputStream output(&sink);
  while (const uint32_t tag = input.ReadTag()) {
    int size = 0;
    if (tag != FieldTag::Delimited(path[0]).bits) {
      if (!CopyField(input, {tag}, output)) return false;
    } else if (!input.ReadVarintSizeAsInt(&size)) {
      return false;
    } else if (path.size() == 1) {
      if (!input.Skip(size)) return false;
    } else {
      const CodedInputStream::Limit outer = input.PushLimit(size);
      std::string inner;
      if (!CopyWithout(input, path.subspan(1), inner)) return false;
      input.PopLimit(outer);
      output.WriteString(client::FieldPrefix(path[0], inner.size()) + inner);
    }
  }
  return true;
}

bool ParseWithout(grpc::ByteBuffer& message, std::initializer_list<int> path,
                  google::protobuf::MessageLite& parsed) {
  grpc::ProtoBufferReader reader(&message);
  CodedInputStream input(&reader);
  std::string rest;
  return CopyWithout(input, path, rest) && parsed.ParseFromString(rest);
}

Reply Unreadable() { return {.outcome = {absl::DataLossError("the reply cannot be parsed")}}; }

Reply ReadOperationsReply(grpc::ByteBuffer& message, bool streamed) {
  constexpr int kResponse = v1::RunStreamResponse::kResponseFieldNumber;
  constexpr int kOutput = v1::RunResponse::kOutputFieldNumber;
  v1::RunStreamResponse reply;
  if (!(streamed ? ParseWithout(message, {kResponse, kOutput}, reply)
                 : ParseWithout(message, {kOutput}, *reply.mutable_response()))) {
    return Unreadable();
  }
  const v1::Timing& timing = reply.response().timing();
  return {reply.response().id(),
          {.status = {static_cast<absl::StatusCode>(reply.code()), reply.error_message()},
           .dropped = reply.dropped(),
           .server_us = StageTimes{timing.queue_us(), 0, timing.prepare_us(), timing.upload_us(),
                                   timing.compute_us(), timing.download_us(), timing.total_us()}}};
}

Reply ReadModelReply(grpc::ByteBuffer& message, bool streamed) {
  constexpr int kResponse = inference::ModelStreamInferResponse::kInferResponseFieldNumber;
  constexpr int kOutputs = inference::ModelInferResponse::kRawOutputContentsFieldNumber;
  inference::ModelStreamInferResponse reply;
  if (!(streamed ? ParseWithout(message, {kResponse, kOutputs}, reply)
                 : ParseWithout(message, {kOutputs}, *reply.mutable_infer_response()))) {
    return Unreadable();
  }
  auto& parameters = *reply.mutable_infer_response()->mutable_parameters();
  Outcome outcome;
  if (!reply.error_message().empty()) {
    outcome.status = client::StatusOf(reply);
    outcome.dropped = parameters["dropped"].bool_param();
  } else if (parameters.contains("damaged")) {
    outcome.status = absl::DataLossError("the picture is damaged");
  } else if (parameters.contains("skipped")) {
    outcome.status = absl::AbortedError("");
    outcome.dropped = parameters["skipped"].string_param() == "overload";
    outcome.uncounted = !outcome.dropped;
  } else if (parameters.contains("total_us")) {
    outcome.server_us.emplace();
    for (size_t i = 0; i < kStages.size(); ++i) {
      (*outcome.server_us)[i] = parameters[absl::StrCat(kStages[i], "_us")].int64_param();
    }
  }
  return {reply.infer_response().id(), outcome};
}

}  // namespace

absl::StatusOr<Workload> Workload::OfOperations(v1::RunRequest request,
                                                std::span<const Tensor> inputs) {
  Workload workload{.unary_method = absl::StrCat(client::kOperationsService, "Run"),
                    .stream_method = absl::StrCat(client::kOperationsService, "RunStream"),
                    .id_field = v1::RunRequest::kIdFieldNumber,
                    .newest_wins = request.newest_wins(),
                    .read_reply = ReadOperationsReply};
  for (auto* encoded : {&workload.requests, &workload.later_on_stream}) {
    for (const Tensor& input : inputs) {
      RETURN_IF_ERROR(client::Describe(input.type(), *request.mutable_input()));
      ASSIGN_OR_RETURN(encoded->emplace_back(), client::Encode(request, input));
    }
    request.clear_operations();
  }
  return workload;
}

absl::StatusOr<Workload> Workload::OfModel(std::span<const client::InferRequest> requests,
                                           std::shared_ptr<client::SharedMemory> shared_memory) {
  Workload workload{.unary_method = absl::StrCat(client::kInferenceService, "ModelInfer"),
                    .stream_method = absl::StrCat(client::kInferenceService, "ModelStreamInfer"),
                    .id_field = inference::ModelInferRequest::kIdFieldNumber,
                    .read_reply = ReadModelReply};
  for (const client::InferRequest& request : requests) {
    ASSIGN_OR_RETURN(workload.requests.emplace_back(),
                     shared_memory ? shared_memory->Encode(request) : client::Encode(request));
    workload.newest_wins = request.parameters.contains("newest_wins");
  }
  workload.shared_memory = std::move(shared_memory);
  workload.later_on_stream = workload.requests;
  return workload;
}

client::Slices Workload::OnStream(size_t client, size_t number, bool whole) const {
  inference::ModelInferRequest stamp;
  size_t request = (client + number) % requests.size();
  if (video) {
    // Real cameras do not send their key frames together, so each cuts its first pass short.
    constexpr size_t kLongestFirstPass = 30;
    const size_t first_pass = client % std::min(requests.size(), kLongestFirstPass);
    const size_t place = number < first_pass ? number : requests.size() + number - first_pass;
    request = place % requests.size();
    const auto shown = static_cast<double>(place - request + video->display_order[request]);
    (*stamp.mutable_parameters())["time_us"].set_int64_param(
        std::llround(shown * 1e6 / video->frames_per_second));
  }
  client::Slices slices = (whole ? requests : later_on_stream)[request];
  const std::string id = std::to_string(number);
  slices.emplace_back(stamp.SerializeAsString() + client::FieldPrefix(id_field, id.size()) + id);
  return slices;
}

}  // namespace convlane::load
