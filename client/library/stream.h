// One ModelStreamInfer call, on a connection of its own.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/library/connection.h"
#include "client/library/inference.h"

namespace convlane::client {

struct StreamReply {
  std::string id;                    // The request's.
  absl::StatusOr<InferReply> reply;  // A refusal leaves the stream open.
};

// One thread may write while another reads.
class InferStream {
 public:
  static absl::StatusOr<std::unique_ptr<InferStream>> Open(const Connection& connection);
  virtual ~InferStream() = default;  // Cancels what is still open.

  // Never waits, so the caller bounds how many requests are unanswered.
  virtual absl::Status Write(std::string_view id, const InferRequest& request) = 0;
  virtual void CloseWrites() = 0;

  // Whether `Read` would now return at once.
  virtual bool WaitToRead(absl::Duration timeout) = 0;
  // Gives nullopt once the call has ended well.
  virtual absl::StatusOr<std::optional<StreamReply>> Read() = 0;
};

}  // namespace convlane::client
