// What stands between gRPC and an API: serialised requests go in, serialised replies come out.
#pragma once

#include <memory>
#include <string>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "server/schedule/admission.h"
#include "server/schedule/work.h"

namespace convlane::rpc {

class Runtime;

struct Call : schedule::Call {
  std::shared_ptr<schedule::Admission::Account> account;  // Its connection's.
  std::string peer;                                       // For the log.
  bool streaming = false;
};

struct Reply {
  absl::Status status;
  absl::Cord message;                                   // On a stream, a failure has one too.
  std::unique_ptr<schedule::Admission::Ticket> ticket;  // Keep it until the message is sent.
};

using Respond = absl::AnyInvocable<void(Reply)>;

// Serves one call.
class Session {
 public:
  virtual ~Session() = default;

  // Never waits. Called for one request at a time. `respond` is called once, on any thread, perhaps
  // before this returns or after the session is gone.
  virtual void Handle(const absl::Cord& request, Respond respond) = 0;
};

std::unique_ptr<Session> NewOperationsSession(Runtime& runtime, std::shared_ptr<const Call> call);
std::unique_ptr<Session> NewInferenceSession(Runtime& runtime, std::shared_ptr<const Call> call);
std::unique_ptr<Session> NewReflectionSession(Runtime& runtime, std::shared_ptr<const Call> call);

}  // namespace convlane::rpc
