// Times calls through the C++ client, for corners.py.
//
//   client-timer ADDRESS SECONDS FILE.npy run REQUEST.binpb
//   client-timer ADDRESS SECONDS FILE.npy infer MODEL INPUT_NAME
//   client-timer ADDRESS SECONDS FILE.npy empty
//
// It prints a line for each call: its milliseconds, those in the server, and those that it
// computed.
#include <grpcpp/generic/generic_stub_callback.h>

#include <cstdlib>
#include <functional>
#include <future>
#include <iostream>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/time/clock.h"
#include "client/files/files.h"
#include "client/library/client.h"
#include "client/library/wire.h"

namespace convlane {
namespace {

struct InServer {
  double total_us = 0;
  double compute_us = 0;
};
using Call = std::function<absl::StatusOr<InServer>()>;

absl::StatusOr<Call> RunCall(const client::Client& client, const Tensor& input,
                             const std::string& path) {
  ASSIGN_OR_RETURN(const Tensor file, ReadFile(path));
  v1::RunRequest request;
  if (!request.ParseFromArray(file.bytes().data(), static_cast<int>(file.bytes().size()))) {
    return AboutFile(path, absl::InvalidArgumentError("it is not a RunRequest"));
  }
  return [=]() -> absl::StatusOr<InServer> {
    ASSIGN_OR_RETURN(const client::RunReply reply, client.Run(request, input));
    return InServer{reply.response.timing().total_us(), reply.response.timing().compute_us()};
  };
}

Call InferCall(const client::Client& client, const std::string& model,
               const client::NamedTensor& input) {
  return [=]() -> absl::StatusOr<InServer> {
    ASSIGN_OR_RETURN(
        client::InferReply reply,
        client.Infer({.model = model, .inputs = {input}, .parameters = {{"timing", true}}}));
    const auto micros = [&](const char* name) -> double {
      return std::get<int64_t>(reply.parameters[name]);
    };
    return InServer{micros("total_us"), micros("compute_us")};
  };
}

// The floor: gRPC alone, which leaves the reply in its slices.
Call EmptyCall(const client::Connection& connection, const Tensor& input) {
  return [input, channel = client::OpenChannel(connection)]() -> absl::StatusOr<InServer> {
    ASSIGN_OR_RETURN(const client::Slices slices, client::Encode(v1::RunRequest(), input));
    const grpc::ByteBuffer sent(slices.data(), slices.size());
    grpc::ByteBuffer received;
    grpc::ClientContext context;
    const auto done = std::make_shared<std::promise<grpc::Status>>();
    grpc::GenericStubCallback(channel).UnaryCall(
        &context, "/empty/Call", {}, &sent, &received,
        [done](const grpc::Status& status) { done->set_value(status); });
    RETURN_IF_ERROR(client::ToStatus(done->get_future().get()));
    return InServer();
  };
}

absl::StatusOr<Call> CallOf(const std::vector<std::string>& words) {
  if (words.size() < 4 || words.size() > 6) {
    return absl::InvalidArgumentError("see the top of client_timer.cc for its arguments");
  }
  const client::Connection connection{.address = words[0]};
  ASSIGN_OR_RETURN(const Tensor input, ReadTensor(words[2]));
  if (words[3] == "empty") return EmptyCall(connection, input);
  if (words[3] == "run") return RunCall(client::Client(connection), input, words.at(4));
  return InferCall(client::Client(connection), words.at(4),
                   client::NamedTensor::Of(words.at(5), input));
}

absl::Status Main(const std::vector<std::string>& words) {
  ASSIGN_OR_RETURN(const Call call, CallOf(words));
  RETURN_IF_ERROR(call().status());
  const absl::Time end = absl::Now() + absl::Seconds(std::stod(words[1]));
  for (int calls = 0; calls < 3 || absl::Now() < end; ++calls) {
    const absl::Time start = absl::Now();
    ASSIGN_OR_RETURN(const InServer server, call());
    std::cout << absl::ToDoubleMilliseconds(absl::Now() - start) << ' ' << server.total_us / 1e3
              << ' ' << server.compute_us / 1e3 << '\n';
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace convlane

int main(int argc, char** argv) {
  const absl::Status status = convlane::Main({argv + 1, argv + argc});
  if (status.ok()) return EXIT_SUCCESS;
  std::cerr << status << '\n';
  return EXIT_FAILURE;
}
