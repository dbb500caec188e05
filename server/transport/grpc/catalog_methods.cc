#include "server/transport/grpc/catalog_methods.h"

#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/ops/errors.h"
#include "server/core/refusal_log.h"
#include "server/transport/grpc/wire.h"

namespace convlane::rpc {

class CatalogMethods::MethodSession final : public Session {
 public:
  MethodSession(const Method& method, ThreadPool& loaders, std::shared_ptr<const core::Call> call)
      : method_(method), loaders_(loaders), call_(std::move(call)) {}

  void Handle(const absl::Cord& request, Respond respond) override {
    // A large request is refused before it waits, or is parsed.
    const absl::Status fits = HeaderBudget().Spend(request.size());
    auto answer = [&method = method_, call = call_, request, fits,
                   respond = std::move(respond)]() mutable {
      if (call->cancelled) return respond({.status = absl::CancelledError()});
      const absl::StatusOr<absl::Cord> message = fits.ok() ? method.answer(*call, request) : fits;
      core::LogRefusal(absl::StrCat("a ", method.request_name), call->peer, message.status());
      respond({.status = message.status(), .message = message.value_or(absl::Cord())});
    };
    method_.is_slow&& fits.ok() ? loaders_.Post(std::move(answer)) : answer();
  }

 private:
  const Method& method_;
  ThreadPool& loaders_;
  std::shared_ptr<const core::Call> call_;
};

template <class Request, class Response>
void CatalogMethods::Add(std::string_view name, bool is_slow) {
  const auto answer = [this](const core::Call& call,
                             const absl::Cord& bytes) -> absl::StatusOr<absl::Cord> {
    Request request;
    if (!request.ParseFromString(bytes)) {
      return Invalid("the request is not a valid ", request.GetTypeName());
    }
    Response response;
    if constexpr (requires { regions_.Answer(call, request, response); }) {
      RETURN_IF_ERROR(regions_.Answer(call, request, response));
    } else {
      RETURN_IF_ERROR(catalog_.Answer(request, response));
    }
    return response.SerializeAsCord();
  };
  const auto& type = *Request::descriptor();
  methods_[absl::StrCat("/", type.file()->service(0)->full_name(), "/", name)] = {
      std::string(type.name()), answer, is_slow};
}

CatalogMethods::CatalogMethods(core::Service& service, shm::Regions& regions, bool model_control)
    : catalog_(service, model_control, regions.options().is_on),
      regions_(regions),
      loaders_(model_control ? core::Catalog::kLoaders : 0) {
  using namespace inference;  // NOLINT(google-build-using-namespace)
  Add<ServerLiveRequest, ServerLiveResponse>("ServerLive");
  Add<ServerReadyRequest, ServerReadyResponse>("ServerReady");
  Add<ServerMetadataRequest, ServerMetadataResponse>("ServerMetadata");
  Add<ModelReadyRequest, ModelReadyResponse>("ModelReady");
  Add<ModelMetadataRequest, ModelMetadataResponse>("ModelMetadata");
  Add<ModelConfigRequest, ModelConfigResponse>("ModelConfig");
  Add<ModelStatisticsRequest, ModelStatisticsResponse>("ModelStatistics");
  Add<RepositoryIndexRequest, RepositoryIndexResponse>("RepositoryIndex");
  Add<SystemSharedMemoryRegisterRequest, SystemSharedMemoryRegisterResponse>(
      "SystemSharedMemoryRegister");
  Add<SystemSharedMemoryUnregisterRequest, SystemSharedMemoryUnregisterResponse>(
      "SystemSharedMemoryUnregister");
  Add<SystemSharedMemoryStatusRequest, SystemSharedMemoryStatusResponse>(
      "SystemSharedMemoryStatus");
  Add<CudaSharedMemoryUnregisterRequest, CudaSharedMemoryUnregisterResponse>(
      "CudaSharedMemoryUnregister");
  // Without model control, these two are refused at once.
  Add<RepositoryModelLoadRequest, RepositoryModelLoadResponse>("RepositoryModelLoad",
                                                               model_control);
  Add<RepositoryModelUnloadRequest, RepositoryModelUnloadResponse>("RepositoryModelUnload",
                                                                   model_control);
}

std::unique_ptr<Session> CatalogMethods::NewSession(const std::string& path,
                                                    std::shared_ptr<const core::Call> call) {
  const auto found = methods_.find(path);
  if (found == methods_.end()) return nullptr;
  return std::make_unique<MethodSession>(found->second, loaders_, std::move(call));
}

}  // namespace convlane::rpc
