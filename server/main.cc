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
#include "server/allocator.h"
#include "server/flags.h"
#include "server/logging.h"
#include "server/models/check.h"
#include "server/supervisor.h"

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
  engine::Backends backends(flags.runtime.cuda);
  ASSIGN_OR_RETURN(const std::string report,
                   models::CheckModel(flags.check, backends, flags.runtime.ForModels()));
  std::cout << report;
  return absl::OkStatus();
}

void AnnounceReady(const Flags& flags, rpc::Runtime& runtime, int port, int metrics_port) {
  const auto models = runtime.repository().Index();
  const auto ready = std::ranges::count(models, true, &models::Repository::Entry::ready);
  const Backend& backend = runtime.default_backend();
  const std::string& socket = flags.server.unix_socket;
  const std::string line =
      absl::StrCat("convlane-server " CONVLANE_VERSION " ready: grpc=", flags.Address(port),
                   socket.empty() ? "" : " unix=", socket, " metrics=", flags.Address(metrics_port),
                   " backend=", backend.name(), " device=\"", backend.device().name(),
                   "\" models=", ready, "/", models.size());
  if (flags.json_logs) {
    LOG(INFO) << line;
  } else {
    std::cout << line << '\n' << std::flush;
  }
}

absl::Status Serve(const Flags& flags) {
  KeepFreedFrames();
  AllowAllOpenFiles();
  // CUDA's streams share eight queues by default, so a lane would wait behind the JPEG decoder.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "16", /*replace=*/0);
  Supervisor supervisor(std::chrono::seconds(flags.drain_delay_seconds + flags.grace_seconds));
  ASSIGN_OR_RETURN(const auto runtime, rpc::Runtime::Start(flags.runtime));
  supervisor.Watch(*runtime);
  const absl::Cleanup unwatch = [&] { supervisor.Unwatch(); };
  RETURN_IF_ERROR(runtime->Load());
  ASSIGN_OR_RETURN(const auto metrics, runtime->metrics().Serve(flags.Address(flags.metrics_port),
                                                                [&] { return runtime->levels(); }));
  ASSIGN_OR_RETURN(const auto server, rpc::Server::Start(*runtime, flags.server));
  supervisor.NoteServing(*server);
  AnnounceReady(flags, *runtime, server->port(), metrics->port());

  Supervisor::WaitForSignal();
  LOG(INFO) << "draining";
  server->SetNotServing();
  std::this_thread::sleep_for(std::chrono::seconds(flags.drain_delay_seconds));
  server->Drain(std::chrono::seconds(flags.grace_seconds));
  supervisor.Unwatch();
  return absl::OkStatus();
}

}  // namespace
}  // namespace convlane

int main(int argc, char** argv) {
  const convlane::Flags flags = convlane::ParseFlags(argc, argv);
  convlane::StartLogging(flags.json_logs);
  const absl::Status status = flags.check.empty() ? convlane::Serve(flags) : convlane::Check(flags);
  if (status.ok()) return EXIT_SUCCESS;
  LOG(ERROR) << status.message();
  return EXIT_FAILURE;
}
