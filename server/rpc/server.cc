#include "server/rpc/server.h"

#include <grpc/grpc.h>
#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/support/method_handler.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <functional>
#include <future>
#include <list>
#include <stop_token>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/ops/errors.h"
#include "proto/inference.grpc.pb.h"
#include "proto/operations.grpc.pb.h"
#include "server/net/engine.h"
#include "server/rpc/buffer_guard.h"
#include "server/rpc/catalog.h"
#include "server/rpc/periodic.h"
#include "server/rpc/reactors.h"
#include "server/rpc/refusal_log.h"
#include "server/rpc/wire.h"

namespace convlane::rpc {
namespace {

using grpc::ByteBuffer;
using grpc::CallbackServerContext;
using inference::GRPCInferenceService;
using v1::Operations;

class OperationsService : public Operations::WithRawCallbackMethod_Run<
                              Operations::WithRawCallbackMethod_RunStream<Operations::Service>> {
 public:
  explicit OperationsService(Reactors& reactors) : reactors_(reactors) {}

 private:
  grpc::ServerUnaryReactor* Run(CallbackServerContext* context, const ByteBuffer* request,
                                ByteBuffer* response) override {
    return reactors_.ServeUnary(NewOperationsSession, *context, *request, *response);
  }
  Reactors::StreamReactor* RunStream(CallbackServerContext* context) override {
    return reactors_.ServeStream(NewOperationsSession, *context);
  }

  Reactors& reactors_;
};

class InferenceService : public GRPCInferenceService::WithRawCallbackMethod_ModelInfer<
                             GRPCInferenceService::WithRawCallbackMethod_ModelStreamInfer<
                                 GRPCInferenceService::Service>> {
 public:
  InferenceService(Reactors& reactors, Catalog& catalog) : reactors_(reactors), catalog_(catalog) {
    using namespace inference;  // NOLINT(google-build-using-namespace)
    ServeFromCatalog<ServerLiveRequest, ServerLiveResponse>("ServerLive");
    ServeFromCatalog<ServerReadyRequest, ServerReadyResponse>("ServerReady");
    ServeFromCatalog<ServerMetadataRequest, ServerMetadataResponse>("ServerMetadata");
    ServeFromCatalog<ModelReadyRequest, ModelReadyResponse>("ModelReady");
    ServeFromCatalog<ModelMetadataRequest, ModelMetadataResponse>("ModelMetadata");
    ServeFromCatalog<ModelConfigRequest, ModelConfigResponse>("ModelConfig");
    ServeFromCatalog<ModelStatisticsRequest, ModelStatisticsResponse>("ModelStatistics");
    ServeFromCatalog<RepositoryIndexRequest, RepositoryIndexResponse>("RepositoryIndex");
    ServeFromCatalog<RepositoryModelLoadRequest, RepositoryModelLoadResponse>(
        "RepositoryModelLoad");
    ServeFromCatalog<RepositoryModelUnloadRequest, RepositoryModelUnloadResponse>(
        "RepositoryModelUnload");
  }

 private:
  grpc::ServerUnaryReactor* ModelInfer(CallbackServerContext* context, const ByteBuffer* request,
                                       ByteBuffer* response) override {
    return reactors_.ServeUnary(NewInferenceSession, *context, *request, *response);
  }
  Reactors::StreamReactor* ModelStreamInfer(CallbackServerContext* context) override {
    return reactors_.ServeStream(NewInferenceSession, *context);
  }

  // On gRPC's pool for synchronous calls, so a load holds up no inference. It takes the place of
  // the generated method, which would parse a request of any size.
  template <class Request, class Response>
  void ServeFromCatalog(std::string_view name) {
    const auto answer = [](InferenceService* self, grpc::ServerContext* context,
                           const ByteBuffer* bytes, Response* response) {
      return ToGrpc(self->Answer<Request>(*context, *bytes, *response));
    };
    MarkMethodGeneric(Request::descriptor()->file()->service(0)->FindMethodByName(name)->index());
    const std::string& path = paths_.emplace_back(
        absl::StrCat("/", GRPCInferenceService::service_full_name(), "/", name));
    using namespace grpc::internal;  // NOLINT(google-build-using-namespace)
    AddMethod(new RpcServiceMethod(
        path.c_str(), RpcMethod::NORMAL_RPC,
        new RpcMethodHandler<InferenceService, ByteBuffer, Response>(answer, this)));
  }

  template <class Request>
  absl::Status Answer(const grpc::ServerContext& context, ByteBuffer bytes, auto& response) {
    const std::shared_ptr<Call> call = reactors_.NewCall(context, /*streaming=*/false);
    RETURN_IF_ERROR(reactors_.Authorize(context, *call));
    absl::Status status = ParseAndAnswer<Request>(bytes, response);
    LogRefusal(absl::StrCat("a ", Request::descriptor()->name()), call->peer, status);
    return status;
  }

  template <class Request>
  absl::Status ParseAndAnswer(ByteBuffer& bytes, auto& response) {
    RETURN_IF_ERROR(HeaderBudget().Spend(bytes.Length()));
    Request request;
    if (!request.ParseFromString(TakeCord(bytes))) {
      return Invalid("the request is not a valid ", request.GetTypeName());
    }
    return catalog_.Answer(request, response);
  }

  std::list<std::string> paths_;  // gRPC keeps only their addresses.
  Reactors& reactors_;
  Catalog& catalog_;
};

class ReflectionService : public grpc::CallbackGenericService {
 public:
  explicit ReflectionService(Reactors& reactors) : reactors_(reactors) {}

 private:
  Reactors::StreamReactor* CreateReactor(grpc::GenericCallbackServerContext* context) override {
    if (context->method() == "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo" ||
        context->method() == "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo") {
      return reactors_.ServeStream(NewReflectionSession, *context);
    }
    LogRefusal("a call", reactors_.NewCall(*context, /*streaming=*/true)->peer,
               absl::UnimplementedError(context->method()));
    return CallbackGenericService::CreateReactor(context);  // UNIMPLEMENTED
  }

  Reactors& reactors_;
};

// gRPC would take the path from a server that still listens there.
absl::Status CheckSocketIsFree(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof(address.sun_path)) {
    return absl::InvalidArgumentError(absl::StrCat("the socket's path has ", path.size(),
                                                   " bytes; the limit is ",
                                                   sizeof(address.sun_path) - 1));
  }
  path.copy(address.sun_path, path.size());
  const int probe = socket(AF_UNIX, SOCK_STREAM, 0);
  const bool in_use = connect(probe, reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0;
  close(probe);
  return in_use ? absl::UnavailableError(absl::StrCat("the socket ", path, " is in use"))
                : absl::OkStatus();
}

void SetLimits(const Server::Options& options, grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(options.max_message_bytes);
  // For the state of connections and calls. What they receive is the BufferGuard's to bound.
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(options.buffer_bytes));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, options.max_streams);
  // gRPC would hold back its refusal of a message that is too large for up to a second.
  builder.AddChannelArgument("grpc.http.tarpit", 0);
  // Find dead peers in minutes, not hours, and let clients look for us as well.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 50);
  // Only a flood is hung up on: a network's stall also bunches pings.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 1000);
  if (options.max_connection_age_seconds > 0) {
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                               options.max_connection_age_seconds * 1000);
  }
}

class GrpcServer : public Server {
 public:
  GrpcServer(Runtime& runtime, Access& access, const Options& options, net::Network network,
             std::stop_source closing)
      : runtime_(runtime),
        access_(access),
        network_(std::move(network)),
        closing_(std::move(closing)),
        guard_(runtime, *network_.peers,
               {options.buffer_bytes, options.stalled_bytes, options.frame_pool_bytes}),
        reactors_(runtime, access, *network_.peers),
        catalog_(runtime, options.model_control),
        operations_(reactors_),
        inference_(reactors_, catalog_),
        reflection_(reactors_) {}
  ~GrpcServer() override { runtime_.readiness().Tell(nullptr); }

  absl::Status Listen(const Options& options) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    SetLimits(options, builder);
    builder.RegisterService(&operations_).RegisterService(&inference_);
    builder.RegisterCallbackGenericService(&reflection_);
    const auto credentials = grpc::InsecureServerCredentials();  // TLS is in our sockets.
    builder.AddListeningPort(options.address, credentials, &port_);
    std::string addresses = options.address;
    if (!options.unix_socket.empty()) {
      RETURN_IF_ERROR(CheckSocketIsFree(options.unix_socket));
      builder.AddListeningPort(absl::StrCat("unix:", options.unix_socket), credentials);
      absl::StrAppend(&addresses, " and ", options.unix_socket);
    }

    server_ = builder.BuildAndStart();
    if (server_ == nullptr) {
      return absl::UnavailableError(absl::StrCat(
          "cannot listen on ", addresses, ": the port is in use, or the address is not ours"));
    }
    grpc::HealthCheckServiceInterface* health = server_->GetHealthCheckService();
    health->SetServingStatus(Operations::service_full_name(), true);  // They need no model.
    runtime_.readiness().Tell([health](bool is_ready) {
      health->SetServingStatus("", is_ready);
      health->SetServingStatus(GRPCInferenceService::service_full_name(), is_ready);
    });
    return absl::OkStatus();
  }

  int port() const override { return port_; }

  void SetNotServing() override {
    runtime_.readiness().SetStopping();
    server_->GetHealthCheckService()->Shutdown();
  }

  void Drain(std::chrono::seconds grace) override {
    SetNotServing();
    closing_.request_stop();
    reactors_.CloseStreams();
    const auto stopped = std::async(
        std::launch::async, [&] { server_->Shutdown(std::chrono::system_clock::now() + grace); });
    // Once our own calls are over, and their last bytes have had time to leave, what remains never
    // ends by itself: health watchers.
    for (bool over = false; stopped.wait_for(std::chrono::seconds(1)) != std::future_status::ready;
         over = !runtime_.has_calls()) {
      if (over) grpc_server_cancel_all_calls(server_->c_server());
    }
    network_.closer->WaitForAll();
  }

 private:
  void RenewSecrets() {
    if (access_.RenewToken()) reactors_.CloseUnauthorizedStreams();
    if (network_.tls == nullptr) return;
    access_.RenewTls();
    runtime_.metrics().connections().SetCertificateExpiry(network_.tls->context().expiry);
    for (const std::shared_ptr<net::Peer>& peer : network_.peers->Open()) {
      const absl::Status trusted = peer->tls()->CheckTrust(*network_.tls);
      if (trusted.ok()) continue;
      LOG(WARNING) << "cut off " << peer->name() << ": " << trusted.message();
      runtime_.metrics().connections().CountCutOff(metrics::CutOff::kUntrusted);
      peer->CutOff();
    }
  }

  Runtime& runtime_;
  Access& access_;
  const net::Network network_;
  std::stop_source closing_;
  BufferGuard guard_;
  Reactors reactors_;
  Catalog catalog_;
  OperationsService operations_;
  InferenceService inference_;
  ReflectionService reflection_;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
  std::jthread renewer_ = RunEvery(std::chrono::milliseconds(500), [this] { RenewSecrets(); });
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(Runtime& runtime, Access& access,
                                                      const Options& options) {
  const int64_t pool_bytes = options.frame_pool_bytes;
  ASSIGN_OR_RETURN(std::shared_ptr<MemoryPool> pool, runtime.MakeFramePool(pool_bytes));

  const std::stop_source closing;
  const net::Network network{.peers = std::make_shared<net::Peers>(std::move(pool), pool_bytes),
                             .tls = access.tls(),
                             .on_refused_handshake = std::bind_front(LogRefusal, "a connection"),
                             .closing = closing.get_token()};
  net::TakeOverSockets(network);
  auto server = std::make_unique<GrpcServer>(runtime, access, options, network, closing);
  RETURN_IF_ERROR(server->Listen(options));
  return server;
}

}  // namespace convlane::rpc
