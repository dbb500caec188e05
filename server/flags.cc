#include "server/flags.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>
#include <optional>
#include <type_traits>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "kernels/backend/resources.h"
#include "server/transport/sockets/poller.h"

namespace convlane {
namespace {

constexpr int64_t kMiB = 1 << 20;
// A protobuf message cannot reach 2 GiB.
constexpr int64_t kLargestMessage = 2047 * kMiB;
constexpr int64_t kLargestSize = int64_t{1} << 50;
constexpr int kDaySeconds = 86'400;

// CLI11's own readers take 010 as octal, let NaN through any range, and do not say what they want.
// `read` gives nothing for text that is not `wanted`.
template <class T>
CLI::Option* AddValue(CLI::App& app, const std::string& name, T& value, double least, double most,
                      const std::string& wanted, std::optional<double> (*read)(std::string_view),
                      const std::string& help) {
  const auto set = [=, &value](const std::string& text) {
    const std::optional<double> number = read(text);
    const bool fits = number && *number >= least && *number <= most &&
                      (std::is_floating_point_v<T> || *number == std::floor(*number));
    if (!fits)
      throw CLI::ValidationError(absl::StrCat(name, " is '", text, "'; it must be ", wanted));
    value = static_cast<T>(*number);
  };
  return app.add_option_function<std::string>(name, set, help);
}

std::optional<double> ReadNumber(std::string_view text) {
  double number = 0;
  return absl::SimpleAtod(text, &number) ? std::optional(number) : std::nullopt;
}

// "64MiB", "1.5 GB", "512Mi" as Kubernetes writes it, or bytes.
std::optional<double> ReadSize(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(text);
  std::string_view digits = absl::StripSuffix(lower, "b");
  const double base = absl::ConsumeSuffix(&digits, "i") ? 1024 : 1000;
  const size_t power = digits.empty() ? 0 : std::string_view("kmgt").find(digits.back()) + 1;
  const std::optional<double> number = ReadNumber(digits.substr(0, digits.size() - (power > 0)));
  if (!number) return std::nullopt;
  return std::floor(*number * std::pow(base, power));
}

template <class T>
void AddSize(CLI::App& app, const std::string& name, T& bytes, int64_t largest,
             const std::string& help) {
  const std::string wanted =
      absl::StrCat("a size such as 64MiB or 2GB, from 1 byte to ", largest / kMiB, "MiB");
  AddValue(app, name, bytes, 1, static_cast<double>(largest), wanted, ReadSize, help)
      ->type_name("SIZE")
      ->default_str(absl::StrCat(bytes / kMiB, "MiB"));
}

template <class T>
void AddNumber(CLI::App& app, const std::string& name, T& value, std::type_identity_t<T> least,
               std::type_identity_t<T> most, const std::string& help) {
  constexpr bool kWhole = std::is_integral_v<T>;
  const std::string wanted =
      absl::StrCat(kWhole ? "a whole number" : "a number", " from ", least, " to ", most);
  AddValue(app, name, value, least, most, wanted, ReadNumber, help)
      ->type_name(kWhole ? "INT" : "NUMBER")
      ->default_str(absl::StrCat(value));
}

// CLI11 would take an empty path for none, and so let everyone in.
CLI::Option* AddSecret(CLI::App& app, const std::string& name,
                       std::optional<std::filesystem::path>& path, const std::string& help) {
  const auto set = [&path](const std::string& text) { path = text; };
  return app.add_option_function<std::string>(name, set, help)->type_name("FILE");
}

void AddServing(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("Serving");
  app.add_option("--models", flags.service.models,
                 "A folder of NAME.onnx or NAME/VERSION/model.onnx files")
      ->type_name("DIR");
  app.add_option("--check", flags.check, "Say whether a model loads, print its plan and exit")
      ->type_name("MODEL.onnx");
  app.add_option("--backend", flags.service.context.backend,
                 "The default; auto is the fastest present")
      ->check(CLI::IsMember({"auto", "cuda", "cudnn", "cpu"}))
      ->capture_default_str();
  app.add_option("--host", flags.host, "The address to listen on; 0.0.0.0 is every interface")
      ->capture_default_str();
  AddNumber(app, "--port", flags.port, 0, 65535, "For gRPC; 0 picks a free one");
  AddNumber(app, "--metrics-port", flags.metrics_port, 0, 65535,
            "For Prometheus, at /metrics; 0 picks a free one");
  app.add_option("--unix-socket", flags.server.unix_socket, "Listen on this socket as well")
      ->type_name("PATH");
  app.add_flag("--stock-sockets", flags.server.stock_sockets,
               "Use gRPC's own sockets, which are slower and guard less, in place of ours");
  app.add_flag("--model-control", flags.server.model_control, "Let clients load and unload models");
  app.add_flag("--shared-memory", flags.shared_memory.is_on,
               "Let clients on this machine pass frames and tensors in shared memory");
  AddNumber(app, "--reload-interval", flags.service.reload_seconds, 0, kDaySeconds,
            "Seconds between looks for changed models; 0 is never");
  AddNumber(app, "--drain-delay", flags.drain_delay_seconds, 0, kDaySeconds,
            "Seconds to go on serving after SIGTERM, while load balancers turn away");
  AddNumber(app, "--grace", flags.grace_seconds, 0, kDaySeconds,
            "Seconds that admitted requests then have to finish");
  AddNumber(app, "--max-connection-age", flags.server.max_connection_age_seconds, 0, kDaySeconds,
            "Seconds until a client must reconnect, so that new replicas get work; 0 is never");
  app.add_option_function<std::string>(
         "--log-format", [&](const std::string& format) { flags.log.json = format == "json"; })
      ->check(CLI::IsMember({"text", "json"}))
      ->default_str("text");
  const std::map<std::string, absl::LogSeverity> levels = {{"info", absl::LogSeverity::kInfo},
                                                           {"warning", absl::LogSeverity::kWarning},
                                                           {"error", absl::LogSeverity::kError}};
  app.add_option_function<std::string>(
         "--log-level",
         [&flags, levels](const std::string& name) { flags.log.level = levels.at(name); },
         "The least that is logged; a refused request is a warning")
      ->transform(CLI::IsMember(levels, CLI::ignore_case))
      ->default_str("info");
}

void AddHttp(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("HTTP");
  AddNumber(app, "--http-port", flags.http_port, 0, 65535,
            "Serve REST and the page on this port as well; 0 picks a free one");
  app.get_option("--http-port")->default_str("off");
  const auto split = [&flags](const std::string& list) {
    flags.http.origins.names = absl::StrSplit(list, absl::ByAnyChar(", "), absl::SkipEmpty());
  };
  app.add_option_function<std::string>(
         "--http-names", split, "Host names, with commas between, by which browsers may call")
      ->type_name("NAMES");
  app.add_option("--detector", flags.http.detector,
                 "The model for /v1/vision/detection, if there are several")
      ->type_name("MODEL");
}

void AddAccess(CLI::App& app, transport::Access::Files& access) {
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
  device::Context::Options& limits = flags.service.context;
  core::Admission::Limits& admission = flags.service.admission;
  // In a small container the usual limits would let the kernel kill the server first.
  const int64_t memory = UsableMemoryBytes();
  int& message_bytes = flags.server.max_message_bytes;
  message_bytes = static_cast<int>(std::min<int64_t>(message_bytes, memory / 16));
  admission.bytes = std::min(admission.bytes, memory / 4);
  admission.unsent_bytes = std::min(admission.unsent_bytes, memory / 8);
  admission.decoder_bytes = std::min(admission.decoder_bytes, memory / 4);
  int64_t& shared_bytes = flags.shared_memory.max_bytes;
  shared_bytes = std::min(shared_bytes, memory / 4);
  app.option_defaults()->group("Limits (sizes as 64MiB or 2GB)");
  AddSize(app, "--max-message", message_bytes, kLargestMessage, "One request");
  AddSize(app, "--max-output", limits.max_output_bytes, kLargestMessage, "One request's results");
  AddSize(app, "--max-tensor", limits.max_tensor_bytes, kLargestSize,
          "Each tensor inside a list of operations or a network");
  AddNumber(app, "--max-work", limits.max_work_seconds, 1e-6, kDaySeconds,
            "Seconds that one request may take, as estimated for its back end");
  AddNumber(app, "--max-requests", admission.requests, 1, 1 << 30,
            "Requests in the server at once");
  AddSize(app, "--max-admitted", admission.bytes, kLargestSize, "Those requests and their results");
  AddSize(app, "--max-unsent", admission.unsent_bytes, kLargestSize,
          "Replies that wait to be read, shared among their connections");
  AddNumber(app, "--max-streams", flags.server.max_streams, 1, 1 << 20,
            "Calls at once on one connection");
  AddNumber(app, "--max-decoders", admission.decoders, 0, 1 << 20,
            "Streams of video at once; one connection may have half");
  AddSize(app, "--max-decoder-memory", admission.decoder_bytes, kLargestSize, "Their decoders");
  AddNumber(app, "--max-trackers", admission.trackers, 0, 1 << 20,
            "Streams that are tracked at once; one connection may have half");
  AddSize(app, "--frame-pool", flags.server.frame_pool_bytes, kLargestSize,
          "Pinned memory that frames are received into; when it is full, they are copied");
  AddSize(app, "--max-shared-memory", shared_bytes, kLargestSize,
          "All the regions that clients register");
  AddSize(app, "--plan-cache", limits.plan_cache_bytes, kLargestSize,
          "Memory for the plans of operations, and as much for those of models");
}

void AddGpu(CLI::App& app, core::Service::Options& service) {
  using cuda::ConvPath;
  app.option_defaults()->group("GPU");
  AddNumber(app, "--gpu-lanes", service.context.gpu_lanes, 1, 16, "Batches in flight at once");
  AddNumber(app, "--hang-timeout", service.devices.hang_seconds, 0, kDaySeconds,
            "Seconds after which a batch means that the GPU hangs; 0 is 60, or 6 times --max-work");
  const std::map<std::string, ConvPath> paths = {
      {"wgmma", ConvPath::kWgmma}, {"mma", ConvPath::kMma}, {"simt", ConvPath::kSimt}};
  app.add_option_function<std::string>(
         "--conv-path",
         [&service, paths](const std::string& name) { service.cuda.conv_path = paths.at(name); },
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
    if (value == nullptr || absl::StartsWith(value, "tcp://")) continue;
    if (*value != '\0') {
      reversed.push_back(absl::StrCat("--", name, "=", value));
    } else if (option->get_group() == "Access") {
      // Taken for unset, it would let everyone in.
      reversed.insert(reversed.end(), {"", "--" + name});
    }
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
  AddHttp(app, flags);
  AddAccess(app, flags.access);
  AddLimits(app, flags);
  AddGpu(app, flags.service);
  try {
    ParseWithVariables(app, argc, argv);
    if (flags.server.stock_sockets && (flags.http_port >= 0 || flags.shared_memory.is_on)) {
      throw CLI::ValidationError(
          absl::StrCat(flags.http_port >= 0 ? "--http-port" : "--shared-memory",
                       " needs our own sockets, so it cannot go with --stock-sockets"));
    }
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error));
  }
  if (app.count("--plan-cache") == 0) flags.service.host_plan_cache_bytes = UsableMemoryBytes() / 8;
  flags.service.devices.borrow_thread = sockets::Poller::RunLast;
  flags.shared_memory.max_request_bytes = flags.server.max_message_bytes;
  flags.http.max_message_bytes = flags.server.max_message_bytes;
  if (const int seconds = flags.server.max_connection_age_seconds; seconds > 0) {
    flags.http.max_connection_age = std::chrono::seconds(seconds);
  }
  flags.http.model_control = flags.server.model_control;
  flags.server.address = flags.Address(flags.port);
  // Admitted requests stay in gRPC's buffers, beside those that are still arriving.
  flags.server.buffer_bytes =
      2 * (flags.service.admission.bytes + int64_t{flags.server.max_message_bytes});
  flags.server.stalled_bytes = flags.server.buffer_bytes / 4;
  return flags;
}

}  // namespace convlane
