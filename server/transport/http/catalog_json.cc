#include "server/transport/http/catalog_json.h"

#include <google/protobuf/json/json.h>
#include <google/protobuf/struct.pb.h>

#include <string>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "text/quoted.h"

namespace convlane::rest {
namespace {

namespace json = google::protobuf::json;
using google::protobuf::Message;

std::string JsonOf(const Message& message) {
  std::string text;
  json::MessageToJsonString(message, &text,
                            {.always_print_fields_with_no_presence = true,
                             .preserve_proto_field_names = true,
                             .unquote_int64_if_possible = true})
      .IgnoreError();  // It fails only for types that these messages do not have.
  return text;
}

Response Ok(const Message& message) { return {.body = absl::Cord(JsonOf(message) + "\n")}; }

Response YesOrNo(bool is_so, const Message& message) {
  Response response = Ok(message);
  if (!is_so) response.status = 503;
  return response;
}

absl::Status Parse(const absl::Cord& body, Message& message) {
  if (body.empty()) return absl::OkStatus();
  const absl::Status status = json::JsonStringToMessage(std::string(body), &message);
  return status.ok() ? status : Invalid("the request's JSON: ", status.message());
}

template <class Reply, class Question>
absl::StatusOr<Reply> Ask(core::Catalog& catalog, const Question& question) {
  Reply reply;
  RETURN_IF_ERROR(catalog.Answer(question, reply));
  return reply;
}

template <class Reply, class Question>
absl::StatusOr<Reply> Ask(shm::Regions& regions, const core::Call& call, const std::string& name,
                          const absl::Cord& body) {
  Question question;
  RETURN_IF_ERROR(Parse(body, question));
  if (!question.name().empty()) return Invalid("a region's name belongs in the path");
  question.set_name(name);
  Reply reply;
  RETURN_IF_ERROR(regions.Answer(call, question, reply));
  return reply;
}

template <class Reply, class Question>
absl::StatusOr<Response> Change(shm::Regions& regions, const core::Call& call,
                                const std::string& name, const absl::Cord& body) {
  ASSIGN_OR_RETURN(const Reply reply, (Ask<Reply, Question>(regions, call, name, body)));
  return Ok(reply);
}

template <class Question>
Question Naming(const ModelName& model) {
  Question question;
  question.set_name(model.name);
  question.set_version(model.version);
  return question;
}

template <class Question, class Reply>
absl::StatusOr<Response> Control(core::Catalog& catalog, const ModelName& model,
                                 const absl::Cord& body) {
  google::protobuf::Struct given;
  RETURN_IF_ERROR(Parse(body, given));
  if (!model.version.empty())
    return Invalid("a model is loaded and unloaded with all its versions; leave the version out");
  for (const auto& [name, value] : given.fields()) {
    if (name != "parameters")
      return Invalid("the request's JSON has an unknown member ", Quoted(name));
  }
  Question question;
  question.set_model_name(model.name);
  // None is supported, so the catalogue needs only their names.
  for (const auto& [name, value] :
       (*given.mutable_fields())["parameters"].struct_value().fields()) {
    question.mutable_parameters()->try_emplace(name);
  }
  ASSIGN_OR_RETURN(const Reply reply, Ask<Reply>(catalog, question));
  return Ok(reply);
}

}  // namespace

absl::StatusOr<Response> ServerLive(core::Catalog& catalog, const ModelName&, const absl::Cord&) {
  ASSIGN_OR_RETURN(const auto reply,
                   Ask<inference::ServerLiveResponse>(catalog, inference::ServerLiveRequest()));
  return YesOrNo(reply.live(), reply);
}

absl::StatusOr<Response> ServerReady(core::Catalog& catalog, const ModelName&, const absl::Cord&) {
  ASSIGN_OR_RETURN(const auto reply,
                   Ask<inference::ServerReadyResponse>(catalog, inference::ServerReadyRequest()));
  return YesOrNo(reply.ready(), reply);
}

absl::StatusOr<Response> ServerMetadata(core::Catalog& catalog, const ModelName&,
                                        const absl::Cord&) {
  ASSIGN_OR_RETURN(const auto reply, Ask<inference::ServerMetadataResponse>(
                                         catalog, inference::ServerMetadataRequest()));
  return Ok(reply);
}

absl::StatusOr<Response> ModelReady(core::Catalog& catalog, const ModelName& model,
                                    const absl::Cord&) {
  ASSIGN_OR_RETURN(const auto reply, Ask<inference::ModelReadyResponse>(
                                         catalog, Naming<inference::ModelReadyRequest>(model)));
  return YesOrNo(reply.ready(), reply);
}

absl::StatusOr<Response> ModelMetadata(core::Catalog& catalog, const ModelName& model,
                                       const absl::Cord&) {
  ASSIGN_OR_RETURN(const auto reply, Ask<inference::ModelMetadataResponse>(
                                         catalog, Naming<inference::ModelMetadataRequest>(model)));
  return Ok(reply);
}

absl::StatusOr<Response> ModelConfig(core::Catalog& catalog, const ModelName& model,
                                     const absl::Cord&) {
  ASSIGN_OR_RETURN(const auto reply, Ask<inference::ModelConfigResponse>(
                                         catalog, Naming<inference::ModelConfigRequest>(model)));
  return Ok(reply.config());
}

absl::StatusOr<Response> ModelStatistics(core::Catalog& catalog, const ModelName& model,
                                         const absl::Cord&) {
  ASSIGN_OR_RETURN(const auto reply,
                   Ask<inference::ModelStatisticsResponse>(
                       catalog, Naming<inference::ModelStatisticsRequest>(model)));
  return Ok(reply);
}

absl::StatusOr<Response> RepositoryIndex(core::Catalog& catalog, const ModelName&,
                                         const absl::Cord& body) {
  inference::RepositoryIndexRequest question;
  RETURN_IF_ERROR(Parse(body, question));
  ASSIGN_OR_RETURN(const auto reply, Ask<inference::RepositoryIndexResponse>(catalog, question));
  const auto append = [](std::string* list, const Message& model) { *list += JsonOf(model); };
  return Response{
      .body = absl::Cord(absl::StrCat("[", absl::StrJoin(reply.models(), ",", append), "]\n"))};
}

absl::StatusOr<Response> LoadModel(core::Catalog& catalog, const ModelName& model,
                                   const absl::Cord& body) {
  return Control<inference::RepositoryModelLoadRequest, inference::RepositoryModelLoadResponse>(
      catalog, model, body);
}

absl::StatusOr<Response> UnloadModel(core::Catalog& catalog, const ModelName& model,
                                     const absl::Cord& body) {
  return Control<inference::RepositoryModelUnloadRequest, inference::RepositoryModelUnloadResponse>(
      catalog, model, body);
}

absl::StatusOr<Response> RegisterRegion(shm::Regions& regions, const core::Call& call,
                                        const std::string& name, const absl::Cord& body) {
  return Change<inference::SystemSharedMemoryRegisterResponse,
                inference::SystemSharedMemoryRegisterRequest>(regions, call, name, body);
}

absl::StatusOr<Response> UnregisterRegions(shm::Regions& regions, const core::Call& call,
                                           const std::string& name, const absl::Cord& body) {
  return Change<inference::SystemSharedMemoryUnregisterResponse,
                inference::SystemSharedMemoryUnregisterRequest>(regions, call, name, body);
}

absl::StatusOr<Response> UnregisterCudaRegions(shm::Regions& regions, const core::Call& call,
                                               const std::string& name, const absl::Cord& body) {
  return Change<inference::CudaSharedMemoryUnregisterResponse,
                inference::CudaSharedMemoryUnregisterRequest>(regions, call, name, body);
}

absl::StatusOr<Response> RegionsStatus(shm::Regions& regions, const core::Call& call,
                                       const std::string& name, const absl::Cord& body) {
  ASSIGN_OR_RETURN(
      const auto reply,
      (Ask<inference::SystemSharedMemoryStatusResponse, inference::SystemSharedMemoryStatusRequest>(
          regions, call, name, body)));
  const auto append = [](std::string* list, const auto& region) { *list += JsonOf(region.second); };
  return Response{
      .body = absl::Cord(absl::StrCat("[", absl::StrJoin(reply.regions(), ",", append), "]\n"))};
}

}  // namespace convlane::rest
