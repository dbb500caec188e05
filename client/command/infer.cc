// `convlane infer`
#include <algorithm>
#include <deque>
#include <future>
#include <tuple>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/command/commands.h"
#include "client/command/guarded_files.h"
#include "client/command/infer_video.h"
#include "client/command/json.h"
#include "client/command/requests.h"
#include "client/command/result.h"
#include "client/command/terminal.h"
#include "client/draw/text.h"
#include "client/files/files.h"
#include "client/files/inputs.h"
#include "client/library/client.h"
#include "client/results/json.h"
#include "client/video/url.h"

namespace convlane::command {
namespace {

namespace fs = std::filesystem;
using client::Answers;

// One model, ready to be called from any thread.
struct Target {
  absl::StatusOr<Answers> Infer(std::vector<client::NamedTensor> inputs,
                                const Destination& output) const {
    client::InferRequest request = blank;
    request.inputs = std::move(inputs);
    ASSIGN_OR_RETURN(const client::InferReply reply, client.Infer(request));
    ASSIGN_OR_RETURN(Answers answers, client::ReadAnswers(reply));
    if (!output.path.empty()) {
      RETURN_IF_ERROR(Save(output, request, reply, answers));
    }
    return answers;
  }

  absl::StatusOr<Answers> InferFile(const fs::path& input, const Destination& output) const {
    ASSIGN_OR_RETURN(client::NamedTensor tensor, ReadModelInput(input, info));
    absl::StatusOr<Answers> result = Infer({std::move(tensor)}, output);
    return result.ok() ? result : AboutFile(input, result.status());
  }

  client::Client client;
  client::InferRequest blank;
  client::ModelInfo info;
};

absl::Status CheckExists(const fs::path& path) {
  std::error_code error;
  std::ignore = fs::status(path, error);
  return absl::ErrnoToStatus(error.value(), path.string());
}

std::string TextOf(const Answers& answers, const InferOptions& options) {
  return ToText(answers, options.model.regions.empty() ? "frame" : "region");
}

// Its own, or with an ending that can be written added to it.
fs::path ResultName(const fs::path& input, std::string_view task) {
  fs::path name = input.filename();
  const bool has_no_picture = task == "embed" || task == "outputs";
  if (has_no_picture && name.extension() != ".npy") return name += ".npy";
  if (FormatOfName(name).ok()) return name;
  std::error_code error;
  const bool is_array = fs::is_regular_file(input, error) &&
                        KindOfFile(input).value_or(FileKind::kPicture) == FileKind::kArray;
  return name += is_array ? ".npy" : ".png";
}

// Each input's namesake in `folder`, which is made.
absl::StatusOr<std::vector<Destination>> OutputsIn(const fs::path& folder,
                                                   const std::vector<fs::path>& inputs,
                                                   std::string_view task, OutputGuard& guard) {
  std::vector<Destination> outputs(inputs.size());
  if (folder.empty()) return outputs;
  if (FormatOfName(folder).ok()) {
    return AboutFile(folder, absl::InvalidArgumentError("for many inputs, -o names a folder"));
  }
  for (const fs::path& input : inputs) guard.Protect(input);
  for (size_t i = 0; i < inputs.size(); ++i) {
    outputs[i] = {folder / ResultName(inputs[i], task), inputs[i].string(), &guard};
    RETURN_IF_ERROR(guard.Claim(outputs[i].path, outputs[i].owner));
  }
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) return absl::ErrnoToStatus(error.value(), folder.string());
  return outputs;
}

// Prints in order, and goes on past a bad file.
absl::Status InferMany(const Target& target, const InferOptions& options, OutputGuard& guard) {
  ASSIGN_OR_RETURN(const std::vector<fs::path> inputs, ListInputs(options.inputs, Note));
  ASSIGN_OR_RETURN(const std::vector<Destination> outputs,
                   OutputsIn(options.output, inputs, target.info.task, guard));
  std::deque<std::future<absl::StatusOr<Answers>>> running;
  int failures = 0;
  for (size_t done = 0; done < inputs.size(); ++done) {
    ShowProgress(static_cast<double>(done) / inputs.size(),
                 absl::StrCat(done, " of ", inputs.size(), " files"));
    while (std::ssize(running) < options.jobs && done + running.size() < inputs.size()) {
      const size_t next = done + running.size();
      running.push_back(
          std::async(std::launch::async, &Target::InferFile, &target, inputs[next], outputs[next]));
    }
    const absl::StatusOr<Answers> result = running.front().get();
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
      Print(absl::StrCat(done == 0 ? "" : "\n", Printable(name), "\n", TextOf(*result, options)));
    NoteOmissions(name, *result);
  }
  if (failures == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(failures, " of ", inputs.size(), " files failed"));
}

absl::StatusOr<Answers> InferOne(const Target& target, const InferOptions& options,
                                 OutputGuard& guard) {
  for (const std::string& path : options.inputs) guard.Protect(path);
  for (const std::string& assignment : options.named_inputs) {
    guard.Protect(assignment.substr(assignment.find('=') + 1));
  }
  const Destination output{options.output, "the result", &guard};
  if (!output.path.empty()) {
    RETURN_IF_ERROR(FormatOfName(output.path).status());
  }
  if (!options.inputs.empty()) return target.InferFile(options.inputs[0], output);
  std::vector<client::NamedTensor> inputs;
  for (const std::string& assignment : options.named_inputs) {
    ASSIGN_OR_RETURN(client::NamedTensor input, ReadNamedInput(assignment, target.info));
    inputs.push_back(std::move(input));
  }
  return target.Infer(std::move(inputs), output);
}

}  // namespace

absl::Status Infer(const ServerOptions& server, const InferOptions& options) {
  Target target{.client = client::Client(server.connection)};
  ASSIGN_OR_RETURN(target.blank, MakeInferRequest(server, options.model));
  ASSIGN_OR_RETURN(target.info,
                   target.client.DescribeModel(options.model.name, options.model.version));
  OutputGuard guard;
  ProtectFiles(server, {}, guard);
  const bool has_url = std::ranges::any_of(options.inputs, watch::IsUrl);
  if ((options.camera_trust.insecure || !options.camera_trust.authority_file.empty()) &&
      std::ranges::none_of(options.inputs, watch::UsesTls)) {
    return absl::InvalidArgumentError("--camera-ca and --camera-insecure are for an rtsps:// URL");
  }
  if (options.inputs.size() == 1 && (has_url || IsVideoFile(options.inputs[0]))) {
    if (server.connection.shared_memory) {
      return absl::InvalidArgumentError("--shared-memory is for pictures and tensors, not video");
    }
    return InferVideo(server, options, target.blank, target.info, guard);
  }
  if (has_url) return absl::InvalidArgumentError("a camera must be the only input");
  if (options.model.track || options.model.max_fps) {
    if (options.inputs.size() == 1) {  // A wrong name is the likelier mistake.
      RETURN_IF_ERROR(CheckExists(options.inputs[0]));
      if (fs::is_regular_file(options.inputs[0])) {
        RETURN_IF_ERROR(KindOfFile(options.inputs[0]).status());
      }
    }
    return absl::InvalidArgumentError("--track and --max-fps are for one video file or camera");
  }
  std::error_code error;
  if (options.inputs.size() > 1 ||
      (options.inputs.size() == 1 && fs::is_directory(options.inputs[0], error))) {
    return InferMany(target, options, guard);
  }
  ASSIGN_OR_RETURN(const Answers result, InferOne(target, options, guard));
  Print(options.json ? results::ToJson(result) : TextOf(result, options));
  NoteOmissions(options.model.name, result);
  return absl::OkStatus();
}

}  // namespace convlane::command
