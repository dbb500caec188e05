#include "server/flags.h"

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <fstream>
#include <map>
#include <sstream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace convlane {
namespace {

constexpr int64_t kMiB = 1 << 20;
// A protobuf message cannot reach 2 GiB.
constexpr int64_t kLargestMessage = 2047 * kMiB;
constexpr int64_t kLargestSize = int64_t{1} << 50;
constexpr int kDaySeconds = 86'400;

template <class T>
void AddSize(CLI::App& app, const std::string& name, T& bytes, int64_t largest,
             const std::string& help) {
  app.add_option(name, bytes, help)
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->check(CLI::Range(int64_t{1}, largest).description(""))
      ->type_name("SIZE")
      ->default_str(absl::StrCat(bytes / kMiB, "MiB"));
}

CLI::Option* AddNumber(CLI::App& app, const std::string& name, int& value, int least, int most,
                       const std::string& help) {
  return app.add_option(name, value, help)
      ->check(CLI::Range(least, most).description(""))
      ->capture_default_str();
}

// The option names a file; `text` gets what is in it, less a BOM and the space around it.
CLI::Option* AddSecret(CLI::App& app, const std::string& name, std::string& text,
                       const std::string& help) {
  const auto read = [name, &text](const std::string& path) {
    std::ostringstream contents;
    contents << std::ifstream(path).rdbuf();
    text = absl::StripAsciiWhitespace(absl::StripPrefix(contents.view(), "\xEF\xBB\xBF"));
    if (text.empty()) throw CLI::ValidationError(name, path + " is empty or cannot be read");
  };
  return app.add_option_function<std::string>(name, read, help)->type_name("FILE");
}

void AddServing(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("Serving");
  app.add_option("--models", flags.runtime.models,
                 "A folder of NAME.onnx or NAME/VERSION/model.onnx files")
      ->type_name("DIR");
  app.add_option("--check", flags.check, "Say whether a model loads, print its plan and exit")
      ->type_name("MODEL.onnx");
  app.add_option("--backend", flags.runtime.backend, "The default; auto is the fastest present")
      ->check(CLI::IsMember({"auto", "cuda", "cudnn", "cpu"}))
      ->capture_default_str();
  app.add_option("--host", flags.host, "The address to listen on; 0.0.0.0 is every interface")
      ->capture_default_str();
  AddNumber(app, "--port", flags.port, 0, 65535, "For gRPC; 0 picks a free one");
  AddNumber(app, "--metrics-port", flags.metrics_port, 0, 65535,
            "For Prometheus, at /metrics; 0 picks a free one");
  app.add_option("--unix-socket", flags.server.unix_socket, "Listen on this socket as well")
      ->type_name("PATH");
  app.add_flag("--model-control", flags.server.model_control, "Let clients load and unload models");
  AddNumber(app, "--reload-interval", flags.runtime.reload_seconds, 0, kDaySeconds,
            "Seconds between looks for changed models; 0 is never");
  AddNumber(app, "--drain-delay", flags.drain_delay_seconds, 0, kDaySeconds,
            "Seconds to go on serving after SIGTERM, while load balancers turn away");
  AddNumber(app, "--grace", flags.grace_seconds, 0, kDaySeconds,
            "Seconds that admitted requests then have to finish");
  AddNumber(app, "--max-connection-age", flags.server.max_connection_age_seconds, 0, kDaySeconds,
            "Seconds until a client must reconnect, so that new replicas get work; 0 is never");
  app.add_option_function<std::string>(
         "--log-format", [&](const std::string& format) { flags.json_logs = format == "json"; })
      ->check(CLI::IsMember({"text", "json"}))
      ->default_str("text");
}

void AddAccess(CLI::App& app, rpc::Server::Access& access) {
  app.option_defaults()->group("Access");
  CLI::Option* certificate =
      AddSecret(app, "--tls-cert", access.certificate, "Serve TLS with this PEM certificate chain");
  CLI::Option* key = AddSecret(app, "--tls-key", access.key, "Its PEM private key");
  certificate->needs(key);
  key->needs(certificate);
  AddSecret(app, "--tls-client-ca", access.client_authority,
            "Admit only clients with a certificate from this authority")
      ->needs(certificate);
  AddSecret(app, "--token-file", access.token, "Admit only calls with this bearer token");
}

void AddLimits(CLI::App& app, Flags& flags) {
  operations::Limits& operations = flags.runtime.operations;
  schedule::Admission::Limits& admission = flags.runtime.admission;
  app.option_defaults()->group("Limits (sizes as 64MiB or 2GB)");
  AddSize(app, "--max-message", flags.server.max_message_bytes, kLargestMessage, "One request");
  AddSize(app, "--max-output", operations.output_bytes, kLargestMessage, "One request's results");
  AddSize(app, "--max-tensor", operations.tensor_bytes, kLargestSize,
          "Each tensor inside a list of operations or a network");
  app.add_option("--max-work", operations.work_seconds,
                 "Seconds that one request may take, as estimated for its back end")
      ->check(CLI::Range(1e-6, 1.0 * kDaySeconds).description(""))
      ->capture_default_str();
  app.add_option("--max-requests", admission.requests, "Requests in the server at once")
      ->check(CLI::PositiveNumber.description(""))
      ->capture_default_str();
  AddSize(app, "--max-admitted", admission.bytes, kLargestSize, "Those requests and their results");
  AddSize(app, "--max-unsent", admission.unsent_bytes, kLargestSize,
          "Replies that wait to be read, shared among their connections");
  AddNumber(app, "--max-streams", flags.server.max_streams, 1, 1 << 20,
            "Calls at once on one connection");
  AddSize(app, "--plan-cache", operations.plan_cache_bytes, kLargestSize,
          "Memory for the plans of operations, and as much for those of models");
}

void AddGpu(CLI::App& app, rpc::Runtime::Options& runtime) {
  using cuda::ConvPath;
  app.option_defaults()->group("GPU");
  AddNumber(app, "--gpu-lanes", runtime.gpu_lanes, 1, 16, "Batches in flight at once");
  const std::map<std::string, ConvPath> paths = {
      {"wgmma", ConvPath::kWgmma}, {"mma", ConvPath::kMma}, {"simt", ConvPath::kSimt}};
  app.add_option_function<std::string>(
         "--conv-path",
         [&runtime, paths](const std::string& name) { runtime.cuda.conv_path = paths.at(name); },
         "The fastest kind of convolution kernel that the cuda back end may use")
      ->check(CLI::IsMember(paths))
      ->default_str("wgmma");
}

// CLI11's own variables are passed over in silence when their values fail a check.
void ParseWithVariables(CLI::App& app, int argc, char** argv) {
  std::vector<std::string> reversed(std::make_reverse_iterator(argv + argc),
                                    std::make_reverse_iterator(argv + 1));
  for (CLI::Option* option : app.get_options()) {
    const std::string& name = option->get_lnames().front();
    if (name == "help" || name == "version") continue;
    const std::string variable =
        "CONVLANE_" + absl::AsciiStrToUpper(absl::StrReplaceAll(name, {{"-", "_"}}));
    const char* value = std::getenv(variable.c_str());
    // Kubernetes sets CONVLANE_PORT=tcp://... in every pod beside a Service named convlane.
    if (value == nullptr || *value == '\0' || absl::StartsWith(value, "tcp://")) continue;
    reversed.push_back(absl::StrCat("--", name, "=", value));
  }
  app.parse(reversed);
}

}  // namespace

std::string Flags::Address(int at_port) const {
  const bool bare_ipv6 = absl::StrContains(host, ':') && !host.starts_with('[');
  return absl::StrCat(bare_ipv6 ? "[" : "", host, bare_ipv6 ? "]:" : ":", at_port);
}

Flags ParseFlags(int argc, char** argv) {
  Flags flags;
  CLI::App app("Runs convolutions, spatial operations and ONNX networks on frames sent over gRPC.",
               "convlane-server");
  app.set_version_flag("--version", "convlane-server " CONVLANE_VERSION);
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.footer(
      "Every flag is also a variable: --metrics-port is CONVLANE_METRICS_PORT. Flags win.\n\n"
      "Examples:\n"
      "convlane-server --models models/\n"
      "convlane-server --check models/yolox.onnx");
  AddServing(app, flags);
  AddAccess(app, flags.server.access);
  AddLimits(app, flags);
  AddGpu(app, flags.runtime);
  try {
    ParseWithVariables(app, argc, argv);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error));
  }
  flags.server.address = flags.Address(flags.port);
  // Admitted requests stay in gRPC's buffers, beside those that are still arriving.
  flags.server.buffer_quota_bytes =
      2 * flags.runtime.admission.bytes + int64_t{4} * flags.server.max_message_bytes;
  return flags;
}

}  // namespace convlane
