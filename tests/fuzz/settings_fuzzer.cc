// Loads one of the networks in models/ with the given settings, as `convlane-server --check` does.
// An input is the network's name, the settings and a label file, with a zero byte between them.
#include <google/protobuf/text_format.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "absl/log/globals.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "proto/settings.pb.h"
#include "server/repository/check.h"
#include "tests/fuzz/mutator.h"

namespace convlane::test {
namespace {

namespace fs = std::filesystem;
using google::protobuf::TextFormat;

constexpr std::string_view kZero("\0", 1);
enum Part : uint8_t { kName, kSettings, kLabels, kParts };

std::vector<std::string> Split(const uint8_t* data, size_t size) {
  std::vector<std::string> parts = absl::StrSplit(AsText(data, size), absl::MaxSplits('\0', 2));
  parts.resize(kParts);
  return parts;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  static auto& backends = *new engine::Backends();
  const std::vector<std::string> parts = Split(data, size);
  for (const fs::directory_entry& network : fs::directory_iterator("models")) {
    if (network.path().filename() != parts[kName] + ".onnx") continue;
    const bool as_triton = size % 2 == 0;
    const fs::path folder = as_triton ? "triton/m" : "flat";
    const fs::path file = folder / (as_triton ? "1/model.onnx" : "m.onnx");
    fs::create_directories(file.parent_path());
    fs::copy_file(network, file, fs::copy_options::overwrite_existing);
    std::ofstream(folder / (as_triton ? "config.pbtxt" : "m.pbtxt")) << parts[kSettings];
    std::ofstream(folder / "labels.txt") << parts[kLabels];
    const absl::Status status =
        models::CheckModel(
            file, backends,
            {.backend = "cpu", .max_tensor_bytes = 1 << 20, .max_work_seconds = 1e-2})
            .status();
    CHECK(!absl::IsInternal(status)) << status;
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  Mutator mutator(seed);
  std::vector<std::string> parts = Split(data, size);
  settings::Model values;
  if (mutator.OneIn(3) || !TextFormat::ParseFromString(parts[kSettings], &values)) {
    return LLVMFuzzerMutate(data, size, max_size);
  }
  for (int count = 1 + mutator.Below(3); count > 0; --count) mutator.Mutate(values);
  CHECK(TextFormat::PrintToString(values, &parts[kSettings]));
  return Emit(absl::StrJoin(parts, kZero), data, max_size);
}

}  // namespace convlane::test
