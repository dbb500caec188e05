// One client of a load test.
#pragma once

#include <functional>
#include <memory>

#include "client/load/workload.h"

namespace convlane::load {

// Any thread may call it, `done` included.
class Sender {
 public:
  // Called on one of gRPC's threads, once for each frame.
  using Done = std::function<void(Clock::time_point due, const Outcome& outcome)>;

  struct Options {
    const Workload* workload = nullptr;
    const client::Connection* connection = nullptr;
    std::shared_ptr<grpc::Channel> channel;
    size_t first_request = 0;
    Done done;
  };

  static std::unique_ptr<Sender> Unary(Options options);
  // A stream that breaks fails its frames, and the next frame opens another.
  static std::unique_ptr<Sender> Streaming(Options options);

  virtual ~Sender() = default;  // Only once every frame is done.

  virtual void Send(Clock::time_point due) = 0;  // Never waits.
  // No more frames will come, so a decoder must give up those that it holds.
  virtual void Flush() {}
  // gRPC has no deadline for a stream's messages: this breaks a stream whose frame is overdue.
  virtual void CheckTimeout(Clock::time_point /*now*/) {}
};

}  // namespace convlane::load
