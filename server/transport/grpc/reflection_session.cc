// gRPC's server reflection, for tools such as grpcurl. gRPC's own plug-in parses a request of any
// size into sixty times as much memory, and asks for no token.
#include <google/protobuf/descriptor.pb.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/status_macros.h"
#include "proto/inference.pb.h"
#include "proto/operations.pb.h"
#include "server/core/service.h"
#include "server/transport/grpc/session.h"
#include "server/transport/grpc/wire.h"

namespace convlane::rpc {
namespace {

using google::protobuf::FileDescriptor;

// The fields of ServerReflectionRequest and ServerReflectionResponse.
enum Question : uint8_t { kFileByName = 3, kFileOfSymbol = 4, kListServices = 7 };
enum Answer : uint8_t { kOriginalRequest = 2, kFiles = 4, kServices = 6, kError = 7 };

absl::Cord Field(int number, absl::Cord value) {
  absl::Cord message;
  AppendField(message, number, std::move(value));
  return message;
}

// Neither imports another, and each has one service.
std::array<const FileDescriptor*, 2> ServedFiles() {
  return {v1::RunRequest::descriptor()->file(), inference::ModelInferRequest::descriptor()->file()};
}

absl::Cord ListServices() {
  absl::Cord list;
  for (const FileDescriptor* file : ServedFiles()) {
    AppendField(list, 1, Field(1, absl::Cord(file->service(0)->full_name())));
  }
  return Field(kServices, list);
}

absl::Cord Describe(const FileDescriptor& file) {
  google::protobuf::FileDescriptorProto description;
  file.CopyTo(&description);
  return Field(kFiles, Field(1, description.SerializeAsCord()));
}

absl::Cord Refusal(const absl::Status& status) {
  absl::Cord error(std::string{'\x08', static_cast<char>(status.code())});  // Field 1, a number.
  AppendField(error, 2, absl::Cord(status.message()));
  return Field(kError, error);
}

absl::StatusOr<absl::Cord> AnswerTo(const absl::Cord& request) {
  RETURN_IF_ERROR(HeaderBudget().Spend(request.size()));
  ASSIGN_OR_RETURN(const SplitMessage split,
                   Split(request, {kFileByName, kFileOfSymbol, kListServices}));
  if (split.lifted.contains(kListServices)) return ListServices();
  const auto& pool = *ServedFiles().front()->pool();
  for (const auto& [question, names] : split.lifted) {
    const std::string name(names.back());
    const FileDescriptor* file =
        question == kFileByName ? pool.FindFileByName(name) : pool.FindFileContainingSymbol(name);
    if (std::ranges::count(ServedFiles(), file) > 0) return Describe(*file);
  }
  return absl::NotFoundError("the server has no such file, symbol or extension");
}

class ReflectionSession : public Session {
 public:
  ReflectionSession(core::Service& service, std::shared_ptr<const core::Call> call)
      : service_(service), call_(std::move(call)) {}

  void Handle(const absl::Cord& request, Respond respond) override {
    Reply reply{
        .ticket = std::make_unique<core::Admission::Ticket>(service_.admission(), call_->account)};
    const absl::Status admitted = reply.ticket->Admit(0);
    const absl::StatusOr<absl::Cord> answer = admitted.ok() ? AnswerTo(request) : admitted;
    reply.message = answer.ok() ? *answer : Refusal(answer.status());
    if (answer.ok()) AppendField(reply.message, kOriginalRequest, absl::Cord(std::string(request)));
    reply.ticket->HoldReply(static_cast<int64_t>(reply.message.size()));
    respond(std::move(reply));
  }

 private:
  core::Service& service_;
  std::shared_ptr<const core::Call> call_;
};

}  // namespace

std::unique_ptr<Session> NewReflectionSession(core::Service& service,
                                              std::shared_ptr<const core::Call> call) {
  return std::make_unique<ReflectionSession>(service, std::move(call));
}

}  // namespace convlane::rpc
