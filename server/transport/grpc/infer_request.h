// Reads a ModelInferRequest into a model's terms.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "proto/inference.pb.h"
#include "server/request/request.h"
#include "server/transport/shared_memory/shared_tensors.h"

namespace convlane::rpc {

// `raw` is the message's raw_input_contents, which were lifted out. Typed contents become raw.
absl::StatusOr<models::Request> ReadInferRequest(const inference::ModelInferRequest& message,
                                                 std::vector<absl::Cord> raw,
                                                 shm::SharedTensors& shared);

}  // namespace convlane::rpc
