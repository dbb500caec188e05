// One request to a model, in one of the HTTP APIs.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/backend/thread_pool.h"
#include "server/core/inference.h"
#include "server/transport/http/message.h"

namespace convlane::rest {

// How an API spells a request and its reply. One thread at a time uses it.
class Translation {
 public:
  virtual ~Translation() = default;

  // The memory that Read takes beyond the body's own, which also stands for its time.
  virtual int64_t bytes_to_read() const { return 0; }
  virtual absl::StatusOr<models::Request> Read(const models::Model& model) = 0;
  // Takes out of the outcome what reaches the client by another way than the response.
  virtual absl::StatusOr<core::InferReply> Deliver(absl::StatusOr<core::InferReply> outcome) {
    return outcome;
  }
  virtual bool IsSlowToWrite(const core::InferReply& reply) const;
  virtual absl::StatusOr<Response> Write(const models::Model& model, core::InferReply reply) = 0;
  virtual Response Refuse(const absl::Status& why) const { return Refusal(why); }
};

struct ModelName {
  std::string name;
  std::string version;  // Empty for the highest.
};

// Takes a request through the core. Slow reading and writing are left to `translators`, so that
// they hold up no socket and no lane.
void Infer(core::Service& service, ThreadPool& translators,
           const std::shared_ptr<const core::Call>& call, const ModelName& model,
           int64_t request_bytes, std::unique_ptr<Translation> translation, Respond respond);

}  // namespace convlane::rest
