// `convlane infer`
#include <algorithm>
#include <deque>
#include <future>
#include <map>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/command/commands.h"
#include "client/command/json.h"
#include "client/command/requests.h"
#include "client/command/result.h"
#include "client/command/terminal.h"
#include "client/draw/text.h"
#include "client/files/files.h"
#include "client/library/client.h"

namespace convlane::command {
namespace {

namespace fs = std::filesystem;

// One model, ready to be called from any thread.
struct Target {
  absl::StatusOr<Result> Infer(std::vector<client::NamedTensor> inputs,
                               const fs::path& output) const {
    client::InferRequest request = blank;
    request.inputs = std::move(inputs);
    const bool raw =
        std::ranges::count(info.inputs, request.inputs.front().name, &client::TensorInfo::name) > 0;
    const std::string task = raw ? "" : info.task;
    ASSIGN_OR_RETURN(const client::InferReply reply, client.Infer(request));
    if (!output.empty()) {
      RETURN_IF_ERROR(Save(output, task, request, reply));
    }
    return Summarize(task, reply);
  }

  absl::StatusOr<Result> InferFile(const fs::path& input, const fs::path& output) const {
    ASSIGN_OR_RETURN(client::NamedTensor tensor, ReadModelInput(input, info));
    absl::StatusOr<Result> result = Infer({std::move(tensor)}, output);
    return result.ok() ? result : AboutFile(input, result.status());
  }

  client::Client client;
  client::InferRequest blank;
  client::ModelInfo info;
};

void NoteTruncation(std::string_view input, const Result& result) {
  const auto* frames = std::get_if<FrameFindings>(&result);
  if (frames != nullptr && std::ranges::any_of(*frames, &client::Findings::truncated)) {
    Note(absl::StrCat(input, ": the model's limits cut the list short; raise --threshold"));
  }
}

// Each input's namesake in `folder`, which is made. Refuses to write one result over another, or
// over an input.
absl::StatusOr<std::vector<fs::path>> OutputsIn(const fs::path& folder,
                                                const std::vector<fs::path>& inputs) {
  std::vector<fs::path> outputs(inputs.size());
  if (folder.empty()) return outputs;
  if (FormatOfName(folder).ok()) {
    return AboutFile(folder, absl::InvalidArgumentError("for many inputs, -o names a folder"));
  }
  std::error_code error;
  std::map<fs::path, fs::path> sources;
  for (size_t i = 0; i < inputs.size(); ++i) {
    outputs[i] = folder / inputs[i].filename();
    if (fs::equivalent(inputs[i], outputs[i], error)) {
      return AboutFile(inputs[i], absl::InvalidArgumentError(
                                      "its result would replace it; give -o another folder"));
    }
    if (const auto [other, fresh] = sources.emplace(outputs[i], inputs[i]); !fresh) {
      return absl::InvalidArgumentError(absl::StrCat("both ", other->second.string(), " and ",
                                                     inputs[i].string(), " would be saved as ",
                                                     outputs[i].string()));
    }
  }
  fs::create_directories(folder, error);
  if (error) return absl::ErrnoToStatus(error.value(), folder.string());
  return outputs;
}

// Prints in order, and goes on past a bad file.
absl::Status InferMany(const Target& target, const InferOptions& options) {
  ASSIGN_OR_RETURN(const std::vector<fs::path> inputs, ListInputs(options.inputs));
  ASSIGN_OR_RETURN(const std::vector<fs::path> outputs, OutputsIn(options.output, inputs));
  std::deque<std::future<absl::StatusOr<Result>>> running;
  int failures = 0;
  for (size_t done = 0; done < inputs.size(); ++done) {
    ShowProgress(static_cast<double>(done) / inputs.size(),
                 absl::StrCat(done, " of ", inputs.size(), " files"));
    while (std::ssize(running) < options.jobs && done + running.size() < inputs.size()) {
      const size_t next = done + running.size();
      running.push_back(
          std::async(std::launch::async, &Target::InferFile, &target, inputs[next], outputs[next]));
    }
    const absl::StatusOr<Result> result = running.front().get();
    running.pop_front();
    const std::string name = inputs[done].string();
    if (options.json) Print(ToJsonLine(name, result));
    if (absl::IsUnavailable(result.status())) return result.status();
    if (!result.ok()) {
      ++failures;
      Note(result.status().message());
      continue;
    }
    if (!options.json)
      Print(absl::StrCat(done == 0 ? "" : "\n", Printable(name), "\n", ToText(*result)));
    NoteTruncation(name, *result);
  }
  if (failures == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(failures, " of ", inputs.size(), " files failed"));
}

absl::StatusOr<Result> InferOne(const Target& target, const InferOptions& options) {
  if (!options.output.empty()) {
    RETURN_IF_ERROR(FormatOfName(options.output).status());
  }
  if (!options.inputs.empty()) return target.InferFile(options.inputs[0], options.output);
  std::vector<client::NamedTensor> inputs;
  for (const std::string& assignment : options.named_inputs) {
    ASSIGN_OR_RETURN(client::NamedTensor input, ReadNamedInput(assignment, target.info));
    inputs.push_back(std::move(input));
  }
  return target.Infer(std::move(inputs), options.output);
}

}  // namespace

absl::Status Infer(const ServerOptions& server, const InferOptions& options) {
  Target target{.client = client::Client(server.connection)};
  ASSIGN_OR_RETURN(target.blank, MakeInferRequest(server, options.model));
  ASSIGN_OR_RETURN(target.info,
                   target.client.DescribeModel(options.model.name, options.model.version));
  std::error_code error;
  if (options.inputs.size() > 1 ||
      (options.inputs.size() == 1 && fs::is_directory(options.inputs[0], error))) {
    return InferMany(target, options);
  }
  ASSIGN_OR_RETURN(const Result result, InferOne(target, options));
  Print(options.json ? ToJson(result) : ToText(result));
  NoteTruncation(options.model.name, result);
  return absl::OkStatus();
}

}  // namespace convlane::command
