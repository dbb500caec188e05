// Reads a ModelInferRequest into a model's terms.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "proto/inference.pb.h"
#include "server/models/request.h"

namespace convlane::rpc {

// `raw` is the message's raw_input_contents, which were lifted out. Typed contents become raw.
absl::StatusOr<models::Request> ReadInferRequest(const inference::ModelInferRequest& message,
                                                 std::vector<absl::Cord> raw);

// The parameter of this name, which may also come as text; 0 and false if there is none.
absl::StatusOr<int64_t> IntParameter(const models::Parameters& parameters, std::string_view name);
absl::StatusOr<bool> BoolParameter(const models::Parameters& parameters, std::string_view name);

}  // namespace convlane::rpc
