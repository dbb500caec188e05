#include "server/transport/grpc/server.h"

#include <grpc/grpc.h>
#include <grpcpp/generic/callback_generic_service.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <functional>
#include <future>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "kernels/backend/periodic.h"
#include "proto/inference.grpc.pb.h"
#include "proto/operations.grpc.pb.h"
#include "server/core/refusal_log.h"
#include "server/transport/grpc/catalog_methods.h"
#include "server/transport/grpc/reactors.h"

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
  // The other methods are left to OtherMethods. A generated one would parse a request of any size.
  InferenceService(Reactors& reactors, const shm::Regions& regions)
      : reactors_(reactors),
        new_session_(std::bind_front(NewInferenceSession, std::cref(regions))) {
    const auto& methods = *inference::ModelInferRequest::descriptor()->file()->service(0);
    for (int index = 0; index < methods.method_count(); ++index) {
      const bool infers =
          methods.method(index)->input_type() == inference::ModelInferRequest::descriptor();
      if (!infers) MarkMethodGeneric(index);
    }
  }

 private:
  grpc::ServerUnaryReactor* ModelInfer(CallbackServerContext* context, const ByteBuffer* request,
                                       ByteBuffer* response) override {
    return reactors_.ServeUnary(new_session_, *context, *request, *response);
  }
  Reactors::StreamReactor* ModelStreamInfer(CallbackServerContext* context) override {
    return reactors_.ServeStream(new_session_, *context);
  }

  Reactors& reactors_;
  const std::function<Reactors::SessionMaker> new_session_;
};

class OtherMethods : public grpc::CallbackGenericService {
 public:
  OtherMethods(Reactors& reactors, CatalogMethods& catalog)
      : reactors_(reactors), catalog_(catalog) {}

 private:
  Reactors::StreamReactor* CreateReactor(grpc::GenericCallbackServerContext* context) override {
    if (context->method() == "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo" ||
        context->method() == "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo") {
      return reactors_.ServeStream(NewReflectionSession, *context);
    }
    const std::shared_ptr<core::Call> call = reactors_.NewCall(*context, /*streaming=*/false);
    if (std::unique_ptr<Session> session = catalog_.NewSession(context->method(), call)) {
      return reactors_.ServeOne(std::move(session), call, *context);
    }
    core::LogRefusal("a call", call->peer, absl::UnimplementedError(context->method()));
    return CallbackGenericService::CreateReactor(context);  // UNIMPLEMENTED
  }

  Reactors& reactors_;
  CatalogMethods& catalog_;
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
  // For the state of connections and calls. On our sockets, what they receive is bounded there.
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
  GrpcServer(core::Service& service, transport::Access& access, shm::Regions& regions,
             const Options& options, std::unique_ptr<Connections> connections)
      : service_(service),
        access_(access),
        connections_(std::move(connections)),
        reactors_(service, access, *connections_),
        catalog_(service, regions, options.model_control),
        operations_(reactors_),
        inference_(reactors_, regions),
        others_(reactors_, catalog_) {}
  ~GrpcServer() override { service_.readiness().Tell(nullptr); }

  absl::Status Listen(const Options& options) {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    SetLimits(options, builder);
    builder.RegisterService(&operations_).RegisterService(&inference_);
    builder.RegisterCallbackGenericService(&others_);
    const auto credentials = connections_->Credentials();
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
    service_.readiness().Tell([health](bool is_ready) {
      health->SetServingStatus("", is_ready);
      health->SetServingStatus(GRPCInferenceService::service_full_name(), is_ready);
    });
    return absl::OkStatus();
  }

  int port() const override { return port_; }
  sockets::Sockets* sockets() const override { return connections_->sockets(); }

  void SetNotServing() override {
    service_.readiness().SetStopping();
    server_->GetHealthCheckService()->Shutdown();
  }

  void Drain(std::chrono::seconds grace) override {
    SetNotServing();
    connections_->ClosePorts();
    reactors_.CloseStreams();
    const auto stopped = std::async(
        std::launch::async, [&] { server_->Shutdown(std::chrono::system_clock::now() + grace); });
    // Once our own calls are over, and their last bytes have had time to leave, what remains never
    // ends by itself: health watchers.
    for (bool over = false; stopped.wait_for(std::chrono::seconds(1)) != std::future_status::ready;
         over = !service_.has_calls()) {
      if (over) grpc_server_cancel_all_calls(server_->c_server());
    }
    connections_->WaitUntilDelivered();
  }

 private:
  void RenewSecrets() {
    if (access_.RenewToken()) reactors_.CloseUnauthorizedStreams();
    connections_->RenewTls();
  }

  core::Service& service_;
  transport::Access& access_;
  const std::unique_ptr<Connections> connections_;
  Reactors reactors_;
  CatalogMethods catalog_;
  OperationsService operations_;
  InferenceService inference_;
  OtherMethods others_;
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
  std::jthread renewer_ = RunEvery(std::chrono::milliseconds(500), [this] { RenewSecrets(); });
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(core::Service& service,
                                                      transport::Access& access,
                                                      shm::Regions& regions,
                                                      const Options& options) {
  ASSIGN_OR_RETURN(
      std::unique_ptr<Connections> connections,
      options.stock_sockets
          ? OnStockSockets(access)
          : OnOurSockets(service, access, options, /*finds_local_users=*/regions.options().is_on));
  auto server =
      std::make_unique<GrpcServer>(service, access, regions, options, std::move(connections));
  RETURN_IF_ERROR(server->Listen(options));
  return server;
}

}  // namespace convlane::rpc
