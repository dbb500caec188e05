// The `convlane` command's flags and help.
#include <CLI/CLI.hpp>
#include <array>
#include <csignal>
#include <cstdio>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "client/command/commands.h"
#include "client/command/interrupt.h"
#include "client/command/terminal.h"
#include "client/files/files.h"
#include "client/video/url.h"
#include "text/quoted.h"

namespace convlane::command {
namespace {

enum ExitCode : uint8_t { kSuccess, kFailure, kUsage, kObjectiveMissed, kSignalled = 128 };

using Kind = OperationOptions::Kind;

struct OperationCommand {
  Kind kind;
  const char* name;
  const char* summary;
  const char* example;
};

constexpr auto kOperations = std::to_array<OperationCommand>({
    {Kind::kConv, "conv", "Convolve, as ONNX's Conv does",
     "photo.jpg --weights w.npy --pads 1 --activation silu -o features.npy"},
    {Kind::kFilter, "filter", "Correlate each channel with taps, keeping the size",
     "photo.jpg --taps '1,2,1;2,4,2;1,2,1/16' --border reflect -o blurred.png"},
    {Kind::kMaxPool, "maxpool", "Take the largest value in each window (dilation)",
     "mask.png --kernel 5 -o grown.png"},
    {Kind::kMinPool, "minpool", "Take the smallest value in each window (erosion)",
     "mask.png --kernel 5 -o shrunk.png"},
    {Kind::kFocus, "focus", "Move each 2x2 block into channels", "photo.jpg -o blocks.npy"},
    {Kind::kUpsample, "upsample", "Repeat each pixel", "photo.jpg --scales 3 -o large.png"},
});

const std::vector<std::string> kTypes = {"fp32", "fp16", "uint8", "uint16"};

// CLI11's own help also lists which flags exclude which, and is hard to read for it.
class PlainHelp final : public CLI::Formatter {
 public:
  PlainHelp() { enable_footer_formatting(false); }

  std::string make_option_opts(const CLI::Option* option) const override {
    if (option->get_items_expected_max() == 0) return "";
    std::string text = " " + option->get_type_name();
    std::erase(text, ':');  // Before a list of choices.
    if (!option->get_default_str().empty()) text += " [" + option->get_default_str() + "]";
    return option->get_required() ? text + " (required)" : text;
  }
};

// Takes any case, and "-" for "_".
CLI::Option* AddChoice(CLI::App& app, const std::string& flag, std::string& value,
                       const std::vector<std::string>& choices, const std::string& help) {
  const auto plain = [](std::string text) {
    std::ranges::replace(text, '-', '_');
    return CLI::detail::to_lower(text);
  };
  return app.add_option(flag, value, help)
      ->transform(CLI::IsMember(choices, plain))
      ->type_name("")
      ->capture_default_str();
}

// One argument, with commas.
template <class T>
CLI::Option* AddList(CLI::App& app, const std::string& flag, std::vector<T>& values,
                     const std::string& help) {
  return app.add_option(flag, values, help)
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("N,...");
}

CLI::Option* AddRepeated(CLI::App& app, const std::string& flag, std::vector<std::string>& values,
                         const std::string& type, const std::string& help) {
  return app.add_option(flag, values, help)->allow_extra_args(false)->type_name(type);
}

// CLI11 would read 010 as octal.
void ReadIntegersAsDecimal(CLI::App& app) {
  for (CLI::Option* option : app.get_options()) {
    const std::string type = option->get_type_name();
    const auto is = [&](const char* name) { return type.starts_with(name); };
    if (!is("INT") && !is("UINT") && !is("N,...") && !is("WIDTHxHEIGHT")) continue;
    option->transform([](const std::string& text) {
      int64_t value = 0;
      return absl::SimpleAtoi(text, &value) ? absl::StrCat(value) : text;
    });
  }
}

template <class T>
CLI::Validator Within(T least, T most) {
  return CLI::Range(least, most).description("");
}

// The flag names a file; `store` gets its text, less a BOM and the space around it.
CLI::Option* AddSecret(CLI::App& app, const std::string& flag, const std::string& help,
                       ServerOptions& server, const std::function<void(std::string_view)>& store) {
  const auto read = [=, &server](const std::string& path) {
    server.secret_files.push_back(path);
    const absl::StatusOr<Tensor> file = ReadFile(path);
    if (!file.ok()) throw CLI::ValidationError(flag, std::string(file.status().message()));
    const std::string_view text = SecretIn({file->values<char>().data(), file->bytes().size()});
    if (text.empty()) throw CLI::ValidationError(flag, path + " is empty");
    store(text);
  };
  return app.add_option_function<std::string>(flag, read, help)->type_name("FILE");
}

void AddAccessFlags(CLI::App& app, ServerOptions& server) {
  client::Connection& connection = server.connection;
  const auto tls = [&]() -> client::Tls& {
    return connection.tls ? *connection.tls : connection.tls.emplace();
  };
  app.add_flag_callback("--tls", tls, "Use TLS, and trust the system's authorities");
  AddSecret(app, "--tls-ca", "Use TLS, and trust this authority", server,
            [=](std::string_view pem) { tls().authority = pem; });
  CLI::Option* certificate =
      AddSecret(app, "--tls-cert", "The client's certificate, for mutual TLS", server,
                [=](std::string_view pem) { tls().certificate = pem; });
  AddSecret(app, "--tls-key", "Its private key", server, [=](std::string_view pem) {
    tls().key = pem;
  })->needs(certificate);
  certificate->needs("--tls-key");
  AddSecret(app, "--token-file", "A bearer token. Also read from CONVLANE_TOKEN_FILE", server,
            [&](std::string_view token) { connection.token = token; })
      ->envname("CONVLANE_TOKEN_FILE");
}

void AddServerFlags(CLI::App& app, ServerOptions& server) {
  app.option_defaults()->group("Server");
  app.add_option("-s,--server", server.connection.address,
                 "HOST:PORT or unix:PATH. Also read from CONVLANE_SERVER")
      ->type_name("ADDRESS")
      ->envname("CONVLANE_SERVER")
      ->capture_default_str();
  app.add_option_function<double>(
         "--timeout", [&](double seconds) { server.connection.timeout = absl::Seconds(seconds); },
         "How long to wait for each reply")
      ->type_name("SECONDS")
      ->check(Within(0.001, 86400.0))
      ->default_str(absl::StrCat(absl::ToDoubleSeconds(server.connection.timeout)));
  AddAccessFlags(app, server);
  if (app.get_name() == "models") return;
  AddChoice(app, "--backend", server.backend, {"auto", "cuda", "cudnn", "cpu"},
            "In place of the server's default");
  if (app.get_name() != "infer" && app.get_name() != "load") return;
  app.add_flag("--shared-memory", server.connection.shared_memory,
               "Pass a model's inputs in shared memory, to a server on this machine");
}

void AddWindowFlags(CLI::App& app, OperationOptions& options, const std::string& default_pads) {
  AddList(app, "--strides", options.strides, "For each axis, or one for all; 1 by default");
  CLI::Option* pads = AddList(app, "--pads", options.pads,
                              "top,left,bottom,right as in ONNX, or one for all; " + default_pads);
  AddChoice(app, "--auto-pad", options.auto_pad, {"notset", "same_upper", "same_lower", "valid"},
            "In place of --pads")
      ->excludes(pads);
}

void AddOperationFlags(CLI::App& app, Kind kind, OperationOptions& options) {
  switch (kind) {
    case Kind::kConv:
      app.add_option("--weights", options.weights, "[out, in / groups, rows, columns]")
          ->type_name("FILE.npy")
          ->required();
      app.add_option("--bias", options.bias, "[out]")->type_name("FILE.npy");
      AddChoice(app, "--weight-layout", options.weight_layout, {"oihw", "hwio"},
                "hwio is [rows, columns, in / groups, out]");
      AddWindowFlags(app, options, "0 by default");
      AddList(app, "--dilations", options.dilations, "For each axis, or one for all; 1 by default");
      app.add_option("--groups", options.groups, "As many as there are channels for depthwise");
      AddChoice(app, "--activation", options.activation,
                {"none", "relu", "clip", "leaky_relu", "sigmoid", "silu", "hard_swish"},
                "Applied after the bias");
      app.add_option("--min", options.min, "The lower bound of clip");
      app.add_option("--max", options.max, "The upper bound of clip");
      app.add_option("--slope", options.slope, "Of leaky_relu below zero; 0.01 by default");
      break;
    case Kind::kFilter:
      app.add_option("--taps", options.taps,
                     "A .npy file of [rows, columns] or [channels, rows, columns]; or the rows "
                     "themselves with an optional divisor, as in '1,2,1;2,4,2;1,2,1/16'")
          ->required();
      AddChoice(app, "--border", options.border, {"zero", "replicate", "reflect"},
                "What lies beyond the edges");
      break;
    case Kind::kMaxPool:
    case Kind::kMinPool:
      AddList(app, "--kernel", options.kernel, "The window: rows,columns or one for both, up to 31")
          ->required();
      AddWindowFlags(app, options, "by default the size is kept");
      break;
    case Kind::kUpsample:
      AddList(app, "--scales", options.scales, "For each axis, or one for all; 2 by default");
      break;
    case Kind::kFocus:
      break;
  }
}

// From a text like "maxpool --kernel 5".
OperationOptions ParseOperation(const std::string& text) {
  const std::string name = text.substr(0, text.find(' '));
  const auto* command = std::ranges::find(kOperations, name, &OperationCommand::name);
  if (command == kOperations.end()) {
    throw CLI::ValidationError("\"" + text + "\"",
                               "an operation is conv, filter, maxpool, minpool, focus or upsample");
  }
  OperationOptions options{.kind = command->kind};
  CLI::App app;
  app.set_help_flag();
  AddOperationFlags(app, command->kind, options);
  ReadIntegersAsDecimal(app);
  try {
    app.parse(text.substr(name.size()));
  } catch (const CLI::ParseError& error) {
    throw CLI::ValidationError("\"" + text + "\"", error.what());
  }
  return options;
}

CLI::Option* AddOperationList(CLI::App& app, const std::string& flag, ChainOptions& chain) {
  return app.add_option_function<std::vector<std::string>>(
      flag,
      [&](const std::vector<std::string>& texts) {
        for (const std::string& text : texts) chain.operations.push_back(ParseOperation(text));
      },
      "An operation and its flags, in quotes: \"maxpool --kernel 5\"");
}

void AddChainFlags(CLI::App& app, ChainOptions& chain) {
  AddChoice(app, "--layout", chain.layout, {"channels_last", "channels_first"},
            "Of a .npy input and its result");
  AddChoice(app, "--result-type", chain.result_type, kTypes,
            "Integers round and saturate. By default arithmetic on integers gives fp32");
  AddChoice(app, "--precision", chain.precision, {"auto", "fp32", "fp16"},
            "fp16 lets convolutions round their operands, and is fastest");
}

// `add_operations` adds what follows the input.
CLI::App& AddRunCommand(CLI::App& app, const std::string& name, const std::string& summary,
                        const std::string& example, RunOptions& options,
                        const std::function<void(CLI::App&)>& add_operations) {
  CLI::App& command = *app.add_subcommand(name, summary)->group("Operations");
  command.footer("Example:\n  convlane " + name + " " + example);
  command.add_option("input", options.input, "A picture, or a .npy of [H, W, C] or [N, H, W, C]")
      ->type_name("FILE")
      ->required();
  add_operations(command);
  command.add_option("-o,--output", options.output, ".npy, or .png or .jpg for whole levels")
      ->type_name("FILE")
      ->required();
  AddChainFlags(command, options.chain);
  command.add_flag("--steps", options.show_steps, "List the kernels that ran");
  command.add_flag("-q,--quiet", options.quiet, "Print only errors");
  return command;
}

void AddModelFlags(CLI::App& app, ModelOptions& model) {
  app.option_defaults()->group("Model");
  app.add_option("--model-version", model.version, "The highest by default");
  app.add_option("--threshold", model.score_threshold, "The least score of a detection, 0 to 1");
  app.add_option("--iou", model.iou_threshold, "Boxes that overlap more are merged, 0 to 1");
  // CLI11 would take an empty value for none at all.
  app.add_option_function<std::string>(
      "--classes", [&model](const std::string& text) { model.classes = text; },
      "Detect only these: 0,2,bus");
  app.add_option("--top", model.top_k, "How many of a classifier's classes to give");
  AddRepeated(app, "--region", model.regions, "X1,Y1,X2,Y2",
              "Answer for this part of the frame alone. It may be repeated");
  app.add_option("--tile", model.tile, "Run on square tiles of this many pixels, and merge them");
  app.add_option("--overlap", model.overlap, "The share of a tile that its neighbour covers too");
  app.add_flag("--frame-size", model.frame_size,
               "Give class maps, masks and depth at the frame's size");
  app.add_flag("--track", model.track, "Give each object an id that lasts from frame to frame");
  app.add_option("--max-fps", model.max_fps, "Answer at most this many frames a second of video")
      ->check(Within(0.001, 1e6));
  AddRepeated(app, "--param", model.parameters, "KEY=VALUE", "Any request parameter: format=bgr");
}

CLI::App& AddInferCommand(CLI::App& app, InferOptions& options) {
  CLI::App& infer =
      *app.add_subcommand("infer", "Run a model on pictures, tensors, a video or a camera")
           ->group("Models");
  infer.footer(R"(Examples:
  convlane infer yolox photo.jpg -o boxes.png
  convlane infer yolox photos/ --json --classes person > people.jsonl
  convlane infer yolox aerial.jpg --tile 640 --overlap 0.2 -o boxes.png
  convlane infer yolox clip.mp4 --track -o tracked.mp4
  convlane infer yolox rtsp://camera/stream --track --json
  convlane infer net tensor.npy -o result.npy)");
  infer.add_option("model", options.model.name, "As `convlane models` lists it")->required();
  CLI::Option* files =
      infer.add_option("files", options.inputs,
                       "Pictures (JPEG, PNG, WebP, BMP, TIFF) or .npy files, or folders of them; "
                       "or one video file, or a camera's rtsp:// URL");
  AddRepeated(infer, "--input", options.named_inputs, "NAME=FILE",
              "For a model with several inputs")
      ->excludes(files);
  infer
      .add_option("-o,--output", options.output,
                  "A .png or .jpg to draw the result in, a .npy for its tensors, a folder for "
                  "the results of many files, or an .mp4 for a video")
      ->type_name("PATH");
  infer.add_flag("--json", options.json,
                 "Print JSON; for many files or a video, a line for each file or frame");
  infer.add_option("-j,--jobs", options.jobs, "Files in flight at once")
      ->check(Within(1, 256))
      ->capture_default_str();
  infer
      .add_option("--camera-ca", options.camera_trust.authority_file,
                  "Trust this PEM certificate, or what it signed, for an rtsps:// camera")
      ->check(CLI::Validator(CLI::ExistingFile).description(""))
      ->type_name("FILE");
  infer
      .add_flag("--camera-insecure", options.camera_trust.insecure,
                "Do not check an rtsps:// camera's certificate")
      ->excludes("--camera-ca");
  AddModelFlags(infer, options.model);
  infer.callback([&] {
    if (options.inputs.empty() && options.named_inputs.empty()) throw CLI::RequiredError("A file");
  });
  return infer;
}

void AddLoadInputFlags(CLI::App& load, LoadOptions& options) {
  load.option_defaults()->group("What to send");
  CLI::Option* inputs =
      AddRepeated(load, "-i,--input", options.inputs, "PATH",
                  "A picture, .npy file, folder or video; by default a frame is made up");
  AddChoice(load, "--send", options.send, {"auto", "pixels", "jpeg", "tensor"},
            "To a model. auto sends files as they are; tensor makes up the network's own inputs");
  load.add_option("--size", options.size, "Of the made-up frame")
      ->delimiter('x')
      ->expected(2)
      ->allow_extra_args(false)
      ->check(Within(1, 16384))
      ->type_name("WIDTHxHEIGHT")
      ->default_str("640x640")
      ->excludes(inputs);
  AddRepeated(load, "--shape", options.shapes, "[NAME=]N,N", "Of a made-up tensor")
      ->excludes(inputs);
  AddChoice(load, "--dtype", options.dtype, kTypes, "Of the made-up input of operations");
  AddChainFlags(load, options.chain);
}

void AddLoadRateFlags(CLI::App& load, LoadOptions& options) {
  const auto add_seconds = [&](const std::string& flag, load::Seconds& time, double least,
                               const std::string& help) {
    load.add_option_function<double>(
            flag, [&](double value) { time = load::Seconds(value); }, help)
        ->type_name("SECONDS")
        ->check(Within(least, 1e7))
        ->default_str(absl::StrCat(time.count()));
  };
  load.option_defaults()->group("How much");
  CLI::Option* concurrency =
      AddList(load, "-c,--concurrency", options.concurrency,
              "Closed loop: clients that each wait for their reply. A list gives a run for each")
          ->check(Within(1, 100000));
  AddList(load, "--cameras", options.cameras,
          "Open loop: clients that send on time whatever happens. Latency counts from then")
      ->check(Within(1, 100000))
      ->excludes(concurrency);
  load.add_option("--fps", options.fps, "Of each camera")
      ->check(Within(0.001, 1e6))
      ->excludes(concurrency)
      ->capture_default_str();
  load.add_flag("--stream", options.load.streaming, "A stream for each client, not unary calls");
  load.add_flag("--newest-wins", options.newest_wins, "Let the server drop stale frames");
  load.add_option("--connections", options.load.connections, "Each client has one, up to this many")
      ->check(Within(1, 100000))
      ->capture_default_str();
  add_seconds("-d,--duration", options.load.duration, 0.01, "Measured, in each run");
  add_seconds("--warmup", options.load.warmup, 0, "Before that");

  load.option_defaults()->group("Objectives (a miss gives exit status 3)");
  load::Objectives& objectives = options.objectives;
  CLI::Option* p99 = load.add_option("--max-p99", objectives.max_p99_ms)
                         ->type_name("MS")
                         ->check(Within(1e-3, 1e9));
  CLI::Option* rate =
      load.add_option("--min-rate", objectives.min_frames_per_second)->type_name("FRAMES/S");
  load.add_option("--max-loss", objectives.max_loss_percent,
                  "Failed or dropped frames; 0 if another objective is given")
      ->type_name("PERCENT");
  load.add_flag("--search", options.search,
                "Find the most cameras that meet --max-p99, starting from --cameras")
      ->needs(p99)
      ->excludes(concurrency, rate);
  load.add_option("--max-cameras", options.max_cameras, "Where the search stops")
      ->check(Within(1, 100000))
      ->capture_default_str();
}

CLI::App& AddLoadCommand(CLI::App& app, LoadOptions& options) {
  CLI::App& load =
      *app.add_subcommand("load", "Measure latency and throughput under load")->group("Load tests");
  load.footer(R"(Examples:
  convlane load yolox --concurrency 1,4,16 --svg latency.svg
  convlane load yolox --cameras 20 --stream --input photos/ --max-p99 33
  convlane load yolox --search --max-p99 33 --size 1920x1080 --send jpeg
  convlane load yolox --search --max-p99 33 --input clip.mp4 --track
  convlane load --op "maxpool --kernel 5" --size 1920x1080)");
  CLI::Option* model =
      load.add_option("model", options.model.name, "On any Open Inference Protocol server");
  AddOperationList(load, "--op", options.chain)->allow_extra_args(false)->excludes(model);
  load.add_option("--json", options.json_path, "Write the results")->type_name("FILE");
  load.add_option("--svg", options.svg_path, "Chart latency against load")->type_name("FILE");
  AddLoadInputFlags(load, options);
  AddLoadRateFlags(load, options);
  AddModelFlags(load, options.model);
  load.callback([&] {
    if (options.model.name.empty() && options.chain.operations.empty()) {
      throw CLI::RequiredError("A model or --op");
    }
    const bool video = options.inputs.size() == 1 && IsVideoFile(options.inputs[0]);
    if (options.cameras.empty() && !options.search && (video || load.count("--fps") > 0)) {
      throw CLI::RequiresError(video ? "A video" : "--fps", "--cameras or --search");
    }
    options.load.streaming |= video;
    for (const char* flag : {"--newest-wins", "--track", "--max-fps"}) {
      if (load.count(flag) > 0 && !options.load.streaming)
        throw CLI::RequiresError(flag, "--stream");
    }
  });
  return load;
}

ExitCode Finish(const absl::Status& status) {
  if (!status.ok()) {
    Note(status.message());
    return kFailure;
  }
  if (std::ferror(stdout) == 0) return kSuccess;
  Note("the standard output could not be written");
  return kFailure;
}

ExitCode Main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // The write then fails like any other, and is undone.
  for (const std::string_view word : std::span(argv, argc)) {
    // Alone, or as in --input=URL.
    const std::string_view url = word.starts_with('-') ? word.substr(word.find('=') + 1) : word;
    if (watch::IsUrl(url)) ReplaceInNotes(std::string(url), watch::WithoutSecrets(url));
  }
  CLI::App app("Sends frames to a convlane server.", "convlane");
  app.set_version_flag("--version", "convlane " CONVLANE_VERSION);
  app.require_subcommand(0, 1);
  app.formatter(std::make_shared<PlainHelp>());
  app.footer(R"(Start a server with `convlane-server --models DIR`, then try:
  convlane models
  convlane infer MODEL photo.jpg -o result.png
  convlane maxpool photo.jpg --kernel 5 -o result.png
`convlane COMMAND --help` explains each command.)");

  ServerOptions server;
  RunOptions run;
  OperationOptions operation;
  InferOptions infer;
  LoadOptions load;
  bool json = false;
  CLI::App& models_command =
      *app.add_subcommand("models", "List the server's models")->group("Models");
  models_command.add_flag("--json", json, "Print JSON, with each model's inputs and outputs");
  const CLI::App& infer_command = AddInferCommand(app, infer);
  for (const OperationCommand& one : kOperations) {
    AddRunCommand(app, one.name, one.summary, one.example, run, [&](CLI::App& command) {
      AddOperationFlags(command, one.kind, operation);
    }).callback([&] {
      operation.kind = one.kind;
      run.chain.operations = {operation};
    });
  }
  AddRunCommand(
      app, "chain", "Apply several operations in one call",
      R"(mask.png "minpool --kernel 3" "maxpool --kernel 3" upsample -o clean.png)", run,
      [&](CLI::App& chain) { AddOperationList(chain, "operations", run.chain)->required(); });
  const CLI::App& load_command = AddLoadCommand(app, load);
  for (CLI::App* command : app.get_subcommands(nullptr)) {
    AddServerFlags(*command, server);
    ReadIntegersAsDecimal(*command);
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) {  // --help or --version.
      app.exit(error);
      return kSuccess;
    }
    Note(absl::StrCat(error.what(), "\n--help lists the commands and their flags"));
    return kUsage;
  }
  if (app.get_subcommands().empty()) {
    std::fputs(app.help().c_str(), stderr);
    return kUsage;
  }
  if (models_command.parsed()) return Finish(ListModels(server, json));
  if (infer_command.parsed()) {
    const ExitCode code = Finish(Infer(server, infer));
    // A camera has no other end, but a file was left unfinished.
    const bool cut_short = Interrupt() != 0 && !watch::IsUrl(infer.inputs[0]);
    return cut_short ? static_cast<ExitCode>(kSignalled + Interrupt()) : code;
  }
  if (!load_command.parsed()) return Finish(RunOperations(server, run));
  const absl::StatusOr<bool> met = RunLoad(server, load);
  return met.value_or(true) ? Finish(met.status()) : kObjectiveMissed;
}

}  // namespace
}  // namespace convlane::command

int main(int argc, char** argv) { return convlane::command::Main(argc, argv); }
