// A request of either API, from its bytes to its reply, on the CPU with the models in models/.
// The first byte chooses the API, a stream or a call, and the pieces that the rest arrives in.
#include <future>
#include <memory>
#include <string>

#include "absl/log/check.h"
#include "proto/inference.pb.h"
#include "proto/operations.pb.h"
#include "server/transport/grpc/session.h"
#include "tests/fuzz/mutator.h"
#include "tests/fuzz/service.h"

namespace convlane::test {
namespace {

using inference::ModelInferRequest;

struct Input {
  Input(const uint8_t* data, size_t size)
      : choice(size > 0 ? data[0] : 0), bytes(AsText(data, size).substr(size > 0 ? 1 : 0)) {}

  bool infers() const { return (choice & 1) != 0; }
  bool streams() const { return (choice & 2) != 0; }
  size_t piece_bytes() const { return 1 + 37 * (choice >> 2); }

  // Null if protobuf does not take the bytes.
  std::unique_ptr<Mutator::Message> Parsed() const {
    std::unique_ptr<Mutator::Message> message = std::make_unique<v1::RunRequest>();
    if (infers()) message = std::make_unique<ModelInferRequest>();
    return message->ParseFromString(bytes) ? std::move(message) : nullptr;
  }

  uint8_t choice;
  std::string_view bytes;
};

void CheckReply(const Input& input, const rpc::Reply& reply) {
  CHECK(!absl::IsInternal(reply.status) && !absl::IsUnknown(reply.status)) << reply.status;
  CHECK(reply.status.ok() ? input.Parsed() != nullptr : !reply.status.message().empty());
  if (input.streams()) {
    CHECK(input.infers() ? inference::ModelStreamInferResponse().ParseFromString(reply.message)
                         : v1::RunStreamResponse().ParseFromString(reply.message));
  } else {
    CHECK(input.infers() ? inference::ModelInferResponse().ParseFromString(reply.message)
                         : v1::RunResponse().ParseFromString(reply.message));
  }
}

void Serve(const Input& input) {
  core::Service& service = TheService();
  const std::shared_ptr<core::Call> call = NewCall();
  call->streaming = input.streams();
  const auto session = input.infers() ? rpc::NewInferenceSession(TheRegions(), service, call)
                                      : rpc::NewOperationsSession(service, call);
  std::promise<rpc::Reply> promise;
  std::future<rpc::Reply> reply = promise.get_future();
  session->Handle(InPieces(input.bytes, input.piece_bytes()),
                  [promise = std::move(promise)](rpc::Reply given) mutable {
                    promise.set_value(std::move(given));
                  });
  session->Finish(absl::OkStatus());
  CheckReply(input, reply.get());
}

void FitTensors(Mutator::Message& root) {
  for (Mutator::Message* part : PartsOf(root)) {
    if (auto* tensor = google::protobuf::DynamicCastMessage<v1::Tensor>(part)) {
      if (tensor->row_stride_bytes() != 0) continue;
      const int bytes = tensor->dtype() == v1::DATA_TYPE_FP32    ? 4
                        : tensor->dtype() == v1::DATA_TYPE_UINT8 ? 1
                                                                 : 2;
      FitData(tensor->shape(), bytes, *tensor->mutable_data());
    } else if (auto* infer = google::protobuf::DynamicCastMessage<ModelInferRequest>(part)) {
      for (int i = 0; i < std::min(infer->inputs_size(), infer->raw_input_contents_size()); ++i) {
        const std::string& type = infer->inputs(i).datatype();
        if (type == "BYTES") continue;
        FitData(infer->inputs(i).shape(), type == "UINT8" ? 1 : 4,
                *infer->mutable_raw_input_contents(i));
      }
    }
  }
}

size_t Write(const Input& input, Mutator::Message& message, Mutator& mutator, uint8_t* data,
             size_t max_size) {
  if (!mutator.OneIn(5)) FitTensors(message);
  return Emit(static_cast<char>(input.choice) + message.SerializeAsString(), data, max_size);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  Serve(Input(data, size));
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  Mutator mutator(seed);
  const Input input(data, size);
  const auto message = mutator.OneIn(3) ? nullptr : input.Parsed();
  if (!message) return LLVMFuzzerMutate(data, size, max_size);
  for (int count = 1 + mutator.Below(2); count > 0; --count) mutator.Mutate(*message);
  return Write(input, *message, mutator, data, max_size);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size, const uint8_t* other,
                                            size_t other_size, uint8_t* out, size_t max_size,
                                            unsigned seed) {
  Mutator mutator(seed);
  const Input input(data, size);
  const auto message = input.Parsed();
  const auto donor = Input(other, other_size).Parsed();
  if (!message || !donor) return 0;
  mutator.Graft(*message, *donor);
  return Write(input, *message, mutator, out, max_size);
}

}  // namespace convlane::test
