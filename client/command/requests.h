// From options and files to requests.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/command/commands.h"
#include "client/library/inference.h"
#include "client/library/operations.h"

namespace convlane::command {

// Without its input.
absl::StatusOr<v1::RunRequest> MakeRunRequest(const ServerOptions& server,
                                              const ChainOptions& chain);
// A picture or an array as the input of `request`, in a type that operations take.
absl::StatusOr<Tensor> ReadOperand(const std::string& path, const v1::RunRequest& request);

// Without its inputs.
absl::StatusOr<client::InferRequest> MakeInferRequest(const ServerOptions& server,
                                                      const ModelOptions& model);
// A picture goes as it is, as a frame. So does an array of pixels that is not the network's input.
absl::StatusOr<client::NamedTensor> ReadModelInput(const std::string& path,
                                                   const client::ModelInfo& model);
// From "NAME=FILE".
absl::StatusOr<client::NamedTensor> ReadNamedInput(std::string_view assignment,
                                                   const client::ModelInfo& model);

}  // namespace convlane::command
