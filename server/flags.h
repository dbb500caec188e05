// convlane-server's command line and CONVLANE_* variables.
#pragma once

#include <filesystem>
#include <string>

#include "server/core/service.h"
#include "server/logging.h"
#include "server/transport/grpc/server.h"
#include "server/transport/http/routes.h"

namespace convlane {

struct Flags {
  std::string host = "127.0.0.1";
  int port = 8001;
  int metrics_port = 8002;
  int http_port = -1;  // Off.
  int drain_delay_seconds = 0;
  int grace_seconds = 25;
  LogOptions log;
  std::filesystem::path check;
  transport::Access::Files access;
  core::Service::Options service;
  shm::Regions::Options shared_memory;
  rpc::Server::Options server;
  rest::Routes::Options http;

  std::string Address(int at_port) const;  // HOST:PORT
};

// Exits after --help, --version or a mistake.
Flags ParseFlags(int argc, char** argv);

}  // namespace convlane
