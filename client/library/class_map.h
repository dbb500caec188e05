// A segmenter's reply.
#pragma once

#include "absl/status/statusor.h"
#include "client/library/inference.h"

namespace convlane::client {

// If the request had several frames, `classes` has their axis first, and `region` is the first's.
absl::StatusOr<ClassMap> ReadClassMap(const InferReply& reply);

}  // namespace convlane::client
