// The requests of a load test, encoded beforehand, and how to read their replies.
#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/library/shared_memory.h"
#include "client/library/wire.h"
#include "client/load/recorder.h"

namespace convlane::load {

struct Reply {
  std::string id;
  Outcome outcome;
};

// Says that the requests are a video's packets, the first of them a key frame.
struct Video {
  double frames_per_second = 0;
  std::vector<int64_t> display_order;  // When each packet is shown, in frames from the first.
  int reorder_depth = 0;               // How many packets a decoder holds back.
};

struct Workload {
  // Clients take the inputs or the requests in turn.
  static absl::StatusOr<Workload> OfOperations(v1::RunRequest request,
                                               std::span<const Tensor> inputs);
  // With shared memory, the inputs are written there once, as a camera would write its frames.
  static absl::StatusOr<Workload> OfModel(
      std::span<const client::InferRequest> requests,
      std::shared_ptr<client::SharedMemory> shared_memory = nullptr);

  // What a client sends as its stream's request of this number, from 0. `whole` asks for the parts
  // that a stream needs only once.
  client::Slices OnStream(size_t client, size_t number, bool whole) const;

  std::string unary_method;
  std::string stream_method;
  int id_field = 0;
  bool newest_wins = false;
  std::optional<Video> video;
  std::shared_ptr<client::SharedMemory> shared_memory;
  std::vector<client::Slices> requests;
  std::vector<client::Slices> later_on_stream;  // The same, less what a stream needs only once.
  // Skips the reply's tensors, so that the tester spends no time on copying them.
  Reply (*read_reply)(grpc::ByteBuffer& message, bool streamed) = nullptr;
};

}  // namespace convlane::load
