// convlane-server: starts, serves until it is told to stop or its device fails, and drains.
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "server/core/allocator.h"
#include "server/flags.h"
#include "server/logging.h"
#include "server/repository/check.h"
#include "server/supervisor.h"
#include "server/transport/http/server.h"

namespace convlane {
namespace {

// Each camera has a connection, and the usual soft limit is 1,024.
void AllowAllOpenFiles() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

absl::Status Check(const Flags& flags) {
  engine::Backends backends(flags.service.cuda);
  ASSIGN_OR_RETURN(const std::string report,
                   models::CheckModel(flags.check, backends, flags.service.context));
  std::cout << report;
  return absl::OkStatus();
}

void AnnounceReady(const Flags& flags, core::Service& service, int port, const rest::Server* http,
                   int metrics_port) {
  const auto models = service.repository().Index();
  const auto ready = std::ranges::count(models, true, &models::Repository::Entry::ready);
  const Backend& backend = service.devices().default_backend();
  const std::string& socket = flags.server.unix_socket;
  Announce(absl::StrCat("convlane-server " CONVLANE_VERSION " ready: grpc=", flags.Address(port),
                        socket.empty() ? "" : " unix=", socket,
                        http != nullptr ? " http=" + flags.Address(http->port()) : "",
                        " metrics=", flags.Address(metrics_port), " backend=", backend.name(),
                        " device=\"", backend.device().name(), "\" jpeg=", service.jpeg_decoder(),
                        " models=", ready, "/", models.size()));
}

absl::Status Serve(const Flags& flags) {
  KeepFreedFrames();
  AllowAllOpenFiles();
  // CUDA's streams share eight queues by default, so a lane would wait behind the JPEG decoder.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "16", /*replace=*/0);
  Supervisor supervisor(std::chrono::seconds(flags.drain_delay_seconds + flags.grace_seconds));
  ASSIGN_OR_RETURN(const auto access, transport::Access::Open(flags.access));
  ASSIGN_OR_RETURN(const auto service, core::Service::Start(flags.service));
  supervisor.Watch(*service);
  const absl::Cleanup unwatch = [&] { supervisor.Unwatch(); };
  RETURN_IF_ERROR(service->Load());
  ASSIGN_OR_RETURN(const auto metrics, service->metrics().Serve(flags.Address(flags.metrics_port),
                                                                [&] { return service->levels(); }));
  shm::Regions regions(flags.shared_memory);
  ASSIGN_OR_RETURN(const auto server, rpc::Server::Start(*service, *access, regions, flags.server));
  std::unique_ptr<rest::Server> http;
  if (flags.http_port >= 0) {
    ASSIGN_OR_RETURN(http, rest::Server::Start(*service, *access, *server->sockets(), regions,
                                               flags.host, flags.http_port, flags.http));
  }
  supervisor.NoteServing(*server);
  AnnounceReady(flags, *service, server->port(), http.get(), metrics->port());

  Supervisor::WaitForSignal();
  LOG(INFO) << "draining";
  server->SetNotServing();
  std::this_thread::sleep_for(std::chrono::seconds(flags.drain_delay_seconds));
  if (http != nullptr) http->StopTaking();
  server->Drain(std::chrono::seconds(flags.grace_seconds));
  http = nullptr;
  supervisor.Unwatch();
  return absl::OkStatus();
}

}  // namespace
}  // namespace convlane

int main(int argc, char** argv) {
  const convlane::Flags flags = convlane::ParseFlags(argc, argv);
  convlane::StartLogging(flags.log);
  const absl::Status status = flags.check.empty() ? convlane::Serve(flags) : convlane::Check(flags);
  LOG_IF(ERROR, !status.ok()) << status.message();
  convlane::FlushLog();
  return status.ok() ? EXIT_SUCCESS : EXIT_FAILURE;
}
