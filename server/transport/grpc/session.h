// What stands between gRPC and the core: it reads a call's messages, and writes its replies.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "server/core/call.h"

namespace convlane::core {
class Service;
}

namespace convlane::shm {
class Regions;
}

namespace convlane::rpc {

struct Reply {
  absl::Status status;
  absl::Cord message;                               // On a stream, a failure has one too.
  std::unique_ptr<core::Admission::Ticket> ticket;  // Keep it until the message is sent.
  std::optional<uint64_t> place;  // Among its stream's replies, if that may not be its request's.
};

using Respond = absl::AnyInvocable<void(Reply)>;

// Serves one call.
class Session {
 public:
  virtual ~Session() = default;

  // Never waits. Called for one request at a time. `respond` is called once, on any thread, perhaps
  // before this returns or after the session is gone.
  virtual void Handle(const absl::Cord& request, Respond respond) = 0;
  // No more requests will come, so none must be waited for. The status is OK if the client has sent
  // all that it had. Never waits. Any thread may call it, and more than once, but no Handle
  // follows.
  virtual void Finish(const absl::Status& /*status*/) {}
};

std::unique_ptr<Session> NewOperationsSession(core::Service& service,
                                              std::shared_ptr<const core::Call> call);
std::unique_ptr<Session> NewInferenceSession(const shm::Regions& regions, core::Service& service,
                                             std::shared_ptr<const core::Call> call);
std::unique_ptr<Session> NewReflectionSession(core::Service& service,
                                              std::shared_ptr<const core::Call> call);

}  // namespace convlane::rpc
