// convlane-bench: its flags and help.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "bench/kernels/extremes.h"
#include "bench/kernels/fit.h"
#include "bench/kernels/networks.h"
#include "bench/kernels/operations.h"
#include "client/files/files.h"

namespace convlane::bench {
namespace {

struct Flags {
  Settings settings;
  std::string conv_path = "wgmma";

  std::vector<std::string> models;
  NetworkRun network;
  std::string precision = "fp16";
  std::vector<int64_t> size;
  bool steps = false;

  std::string peer = "both";
  bool kernels = false;
  std::string table;
  LayerFilter filter;
  int count = 200;
  uint64_t seed = 1;
  std::vector<std::string> only;
  ExtremeOptions extremes;
};

const std::vector<std::string> kPrecisions = {"fp16", "fp32"};
const std::map<std::string, cuda::ConvPath> kConvPaths = {{"wgmma", cuda::ConvPath::kWgmma},
                                                          {"mma", cuda::ConvPath::kMma},
                                                          {"simt", cuda::ConvPath::kSimt}};

void AddSettings(CLI::App& app, Flags& flags) {
  Settings& settings = flags.settings;
  app.add_option("--backend", settings.backend, "auto, cuda, cudnn or cpu");
  app.add_option("--conv-path", flags.conv_path, "The fastest kind of convolution kernel allowed")
      ->check(CLI::IsMember(kConvPaths));
  app.add_option("--capability", settings.cuda.capability, "Choose kernels as for an older GPU");
  app.add_flag("!--no-tune", settings.tune, "Take each task's first kernel without timing any");
  app.add_option("--fp16-tflops", settings.fp16_teraflops, "For floors")
      ->check(CLI::PositiveNumber);
  app.add_option("--fp32-tflops", settings.fp32_teraflops, "For floors")
      ->check(CLI::PositiveNumber);
  app.add_option("--terabytes-per-second", settings.terabytes_per_second, "For floors")
      ->check(CLI::PositiveNumber);
}

CLI::App& AddOperations(CLI::App& app, const char* name, const char* summary, Flags& flags) {
  CLI::App& command = *app.add_subcommand(name, summary);
  AddSettings(command, flags);
  command.add_option("--peer", flags.peer, "Which of cuDNN's times to take")
      ->check(CLI::IsMember({"both", "bare", "fused", "none"}));
  command.add_flag("--kernels", flags.kernels, "Also time each kernel on offer");
  command.add_option("--only", flags.only, "Rows whose group and name hold one of these")
      ->delimiter(',');
  return command;
}

void AddFlags(CLI::App& app, Flags& flags) {
  app.option_defaults()->always_capture_default();
  app.require_subcommand(0, 1);
  app.add_option("models", flags.models, "MODEL.onnx, or MODEL.onnx@BATCH[:PRECISION]");
  app.add_option("--batch", flags.network.batch, "0 keeps the file's")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--precision", flags.precision)->check(CLI::IsMember(kPrecisions));
  app.add_option("--size", flags.size, "HxW, where the file leaves it open")
      ->delimiter('x')
      ->allow_extra_args(false)
      ->check(CLI::PositiveNumber);
  app.add_flag("--steps", flags.steps, "Also time each task, beside its floor");
  AddSettings(app, flags);

  CLI::App& layers = AddOperations(app, "layers", "The convolutions in a table", flags);
  layers.add_option("table", flags.table, "Tab-separated; see docs/performance.md")->required();
  layers.add_option("--suite", flags.filter.suites, "Only these")->delimiter(',');
  layers.add_option("--batch", flags.filter.batches, "Only these")->delimiter(',');
  layers.add_option("--dtype", flags.filter.dtypes, "Only these")
      ->check(CLI::IsMember(kPrecisions));
  AddOperations(app, "images", "Filters, pools, upsampling and Focus on FP32 frames", flags);
  AddOperations(app, "attention", "The attention of common vision transformers", flags);
  CLI::App& random = AddOperations(app, "random", "Seeded random convolutions", flags);
  random.add_option("--count", flags.count)->check(CLI::Range(1, 1000));
  random.add_option("--seed", flags.seed);
  AddOperations(app, "survey", "Every primitive in each type, at seeded sizes", flags)
      .add_option("--seed", flags.seed);

  CLI::App& fit = *app.add_subcommand("fit", "Fit the constants that rank convolution kernels");
  AddSettings(fit, flags);
  fit.add_option("--count", flags.count, "Of random convolutions")->check(CLI::Range(1, 1000));
  fit.add_option("--seed", flags.seed);

  CLI::App& extremes = *app.add_subcommand(
      "extremes", "Lopsided operations beside the estimate that --max-work goes by");
  AddSettings(extremes, flags);
  extremes.add_option("--count", flags.extremes.count)->check(CLI::Range(1, 100'000));
  extremes.add_option("--first", flags.extremes.first, "The number of the first case")
      ->check(CLI::Range(0, 100'000));
  extremes.add_option("--seed", flags.extremes.seed);
  extremes.add_option("--elements", flags.extremes.most_elements, "In a tensor")
      ->check(CLI::Range(1000, 100'000'000));
  extremes.add_option("--seconds", flags.extremes.most_seconds, "The longest estimate")
      ->check(CLI::Range(0.01, 10.0));
}

absl::StatusOr<std::vector<Workload>> WorkloadsOf(const CLI::App& app, const Flags& flags) {
  if (app.got_subcommand("images")) return ImageOperations();
  if (app.got_subcommand("attention")) return Attentions();
  if (app.got_subcommand("survey")) return Survey(flags.seed);
  if (app.got_subcommand("random")) return RandomConvolutions(flags.count, flags.seed);
  ASSIGN_OR_RETURN(const Tensor file, ReadFile(flags.table));
  const std::span<const char> text = file.values<char>();
  absl::StatusOr<std::vector<Workload>> layers = Layers({text.data(), text.size()}, flags.filter);
  if (!layers.ok()) return AboutFile(flags.table, layers.status());
  return layers;
}

absl::Status Run(const CLI::App& app, Flags flags) {
  flags.settings.cuda.conv_path = kConvPaths.at(flags.conv_path);
  if (app.get_subcommands().empty() == flags.models.empty()) {
    return absl::InvalidArgumentError("give ONNX files, or a command; see --help");
  }
  if (app.got_subcommand("extremes"))
    return TimeExtremes(flags.extremes, flags.settings, std::cout);
  if (app.got_subcommand("fit")) {
    return FitCosts(RandomConvolutions(flags.count, flags.seed), flags.settings, std::cout);
  }
  if (flags.models.empty()) {
    ASSIGN_OR_RETURN(std::vector<Workload> workloads, WorkloadsOf(app, flags));
    std::erase_if(workloads, [&](const Workload& workload) {
      const std::string row = workload.group + " " + workload.name;
      return !flags.only.empty() && std::ranges::none_of(flags.only, [&](const std::string& part) {
        return row.find(part) != std::string::npos;
      });
    });
    return TimeOperations(workloads, flags.settings,
                          {.bare = flags.peer == "both" || flags.peer == "bare",
                           .fused = flags.peer == "both" || flags.peer == "fused",
                           .kernels = flags.kernels},
                          std::cout);
  }
  flags.network.precision = flags.precision == "fp16" ? DType::kFloat16 : DType::kFloat32;
  flags.network.size.assign(flags.size.begin(), flags.size.end());
  std::vector<NetworkRun> runs;
  for (const std::string& model : flags.models) {
    ASSIGN_OR_RETURN(runs.emplace_back(), ParseNetworkRun(model, flags.network));
  }
  return TimeNetworks(runs, flags.settings, flags.steps, std::cout);
}

}  // namespace
}  // namespace convlane::bench

int main(int argc, char** argv) {
  CLI::App app("Times ONNX networks, or single operations beside cuDNN, and checks the results.",
               "convlane-bench");
  convlane::bench::Flags flags;
  convlane::bench::AddFlags(app, flags);
  CLI11_PARSE(app, argc, argv);
  const absl::Status status = convlane::bench::Run(app, flags);
  if (!status.ok()) std::cerr << "convlane-bench: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
