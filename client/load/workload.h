// The requests of a load test, encoded beforehand, and how to read their replies.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/library/wire.h"
#include "client/load/recorder.h"

namespace convlane::load {

struct Reply {
  std::string id;
  Outcome outcome;
};

struct Workload {
  // Clients take the inputs or the requests in turn.
  static absl::StatusOr<Workload> OfOperations(v1::RunRequest request,
                                               std::span<const Tensor> inputs);
  static absl::StatusOr<Workload> OfModel(std::span<const client::InferRequest> requests);

  std::string unary_method;
  std::string stream_method;
  int id_field = 0;
  bool newest_wins = false;
  std::vector<client::Slices> requests;
  std::vector<client::Slices> later_on_stream;  // The same, less what a stream needs only once.
  // Skips the reply's tensors, so that the tester spends no time on copying them.
  Reply (*read_reply)(grpc::ByteBuffer& message, bool streamed) = nullptr;
};

}  // namespace convlane::load
