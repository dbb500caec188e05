// `convlane models`
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "client/command/commands.h"
#include "client/command/json.h"
#include "client/command/terminal.h"
#include "client/library/client.h"

namespace convlane::command {

absl::Status ListModels(const ServerOptions& server, bool json) {
  const client::Client client(server.connection);
  ASSIGN_OR_RETURN(const std::vector<client::ModelStatus> index, client.ListModels());
  std::vector<ModelEntry> models;
  std::vector<std::vector<std::string>> rows = {
      {"NAME", "VERSION", "STATE", "TASK", "BACKEND", "PRECISION", "INPUTS"}};
  for (const client::ModelStatus& model : index) {
    models.push_back({model});
    rows.push_back({model.name, model.version, model.state});
    if (model.state == "READY") {
      client::ModelInfo& info = models.back().info;
      ASSIGN_OR_RETURN(info, client.DescribeModel(model.name, model.version));
      rows.back().insert(rows.back().end(), {info.task.empty() ? "tensors" : info.task,
                                             info.backend, info.precision, ToString(info.inputs)});
    }
    for (const std::string_view line : absl::StrSplit(model.reason, '\n', absl::SkipWhitespace())) {
      rows.push_back({absl::StrCat("    ", line)});
    }
  }
  if (json) {
    Print(ToJson(models));
  } else if (models.empty()) {
    Note("the server has no models; start it with --models DIR");
  } else {
    Print(Table(rows));
  }
  return absl::OkStatus();
}

}  // namespace convlane::command
