// The files that a command's options name, which its results must not replace.
#pragma once

#include "client/command/commands.h"
#include "client/files/output_guard.h"

namespace convlane::command {

inline void ProtectFiles(const ServerOptions& server, const ChainOptions& chain,
                         OutputGuard& guard) {
  for (const std::string& path : server.secret_files) guard.Protect(path);
  for (const OperationOptions& operation : chain.operations) {
    for (const std::string& path : {operation.weights, operation.bias, operation.taps}) {
      guard.Protect(path);
    }
  }
}

}  // namespace convlane::command
