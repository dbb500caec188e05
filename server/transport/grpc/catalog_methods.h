// GRPCInferenceService's methods other than inference.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "kernels/backend/thread_pool.h"
#include "server/core/catalog.h"
#include "server/transport/grpc/session.h"
#include "server/transport/shared_memory/regions.h"

namespace convlane::rpc {

// Thread-safe. It outlives its sessions' calls.
class CatalogMethods {
 public:
  CatalogMethods(core::Service& service, shm::Regions& regions, bool model_control);

  // Null if `path`, such as "/inference.GRPCInferenceService/ServerLive", is none of them.
  std::unique_ptr<Session> NewSession(const std::string& path,
                                      std::shared_ptr<const core::Call> call);

 private:
  class MethodSession;

  struct Method {
    std::string request_name;
    std::function<absl::StatusOr<absl::Cord>(const core::Call&, const absl::Cord&)> answer;
    bool is_slow = false;
  };

  template <class Request, class Response>
  void Add(std::string_view name, bool is_slow = false);

  core::Catalog catalog_;
  shm::Regions& regions_;
  std::map<std::string, Method> methods_;  // By path.
  ThreadPool loaders_;                     // So that a load holds up no other call.
};

}  // namespace convlane::rpc
