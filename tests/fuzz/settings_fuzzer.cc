// Loads one of the networks in models/ with the given settings, as `convlane-server --check` does.
// An input is the network's name, the settings, a label file and the two JSON files of a Hugging
// Face export, with a zero byte between them.
#include <google/protobuf/struct.pb.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>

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
enum Part : uint8_t { kName, kSettings, kLabels, kConfig, kPreprocessor, kParts };

std::vector<std::string> Split(const uint8_t* data, size_t size) {
  std::vector<std::string> parts =
      absl::StrSplit(AsText(data, size), absl::MaxSplits('\0', kParts - 1));
  parts.resize(kParts);
  return parts;
}

void WriteOrRemove(const fs::path& file, const std::string& text) {
  fs::remove(file);
  if (!text.empty()) std::ofstream(file) << text;
}

bool MutateSettings(Mutator& mutator, std::string& text) {
  settings::Model values;
  if (!TextFormat::ParseFromString(text, &values)) return false;
  for (int count = 1 + mutator.Below(3); count > 0; --count) mutator.Mutate(values);
  return TextFormat::PrintToString(values, &text);
}

bool MutateJson(Mutator& mutator, std::string& text) {
  google::protobuf::Struct fields;
  if (!google::protobuf::util::JsonStringToMessage(text, &fields).ok()) return false;
  mutator.Mutate(fields);
  text.clear();
  return google::protobuf::util::MessageToJsonString(fields, &text).ok();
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
    WriteOrRemove(folder / "config.json", parts[kConfig]);
    WriteOrRemove(folder / "preprocessor_config.json", parts[kPreprocessor]);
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
  const Part json = mutator.OneIn(2) ? kConfig : kPreprocessor;
  const bool mutated = !mutator.OneIn(3) && (parts[json].empty() || mutator.OneIn(4)
                                                 ? MutateSettings(mutator, parts[kSettings])
                                                 : MutateJson(mutator, parts[json]));
  if (!mutated) return LLVMFuzzerMutate(data, size, max_size);
  return Emit(absl::StrJoin(parts, kZero), data, max_size);
}

}  // namespace convlane::test
