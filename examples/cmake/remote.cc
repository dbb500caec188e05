// remote ADDRESS MODEL: sends a red frame to a server's classifier or detector.
#include <cstdint>
#include <iostream>
#include <span>
#include <string>

#include "absl/status/status_macros.h"
#include "client/library/client.h"

namespace {

using convlane::client::NamedTensor;

absl::Status Predict(const std::string& address, const std::string& model) {
  ASSIGN_OR_RETURN(const auto type,
                   convlane::TensorType::Make(convlane::DType::kUint8, {480, 640, 3}));
  convlane::Tensor frame(type);
  const std::span<uint8_t> levels = frame.mutable_values<uint8_t>();
  for (size_t i = 0; i < levels.size(); ++i) levels[i] = i % 3 == 0 ? 255 : 0;

  const convlane::client::Client client({.address = address});
  ASSIGN_OR_RETURN(const auto reply,
                   client.Infer({.model = model, .inputs = {NamedTensor::Frame(frame)}}));
  ASSIGN_OR_RETURN(const auto frames, convlane::client::ReadFindings(reply));
  for (const auto& found : frames[0].list) std::cout << found.label << ' ' << found.score << '\n';
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status = argc == 3 ? Predict(argv[1], argv[2])
                                        : absl::InvalidArgumentError("usage: remote ADDRESS MODEL");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
